#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace kvlab {

// Lets many threads share one database transaction, so that they pay for only one disk sync. The
// changes that arrive while one transaction commits are grouped into the next.
class GroupCommit {
 public:
  using Changes = std::function<void()>;

  // `transact` must run its argument in a transaction and commit, or else roll back and throw.
  explicit GroupCommit(std::function<void(const Changes&)> transact)
      : transact_(std::move(transact)) {}

  // Returns once `changes` is committed, or throws the error that prevented that. `changes` may run
  // on another thread. If a transaction that it shares with other calls fails, `changes` is retried
  // in a transaction of its own.
  void Run(const Changes& changes);

 private:
  struct Member {
    const Changes& changes;
    std::exception_ptr error;
    bool done = false;
    std::condition_variable woken;
  };

  void Commit(const std::vector<Member*>& group);

  const std::function<void(const Changes&)> transact_;
  std::mutex mutex_;  // Guards the two members below, and every Member::done.
  std::vector<Member*> next_group_;
  bool committing_ = false;
};

}  // namespace kvlab
