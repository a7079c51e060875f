#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace kvlab {

// Lets many threads share one transaction, and so one sync of the disk: the changes that arrive
// during a commit make up the next one.
class GroupCommit {
 public:
  using Changes = std::function<void()>;

  // `transact` runs its argument and commits, or throws and leaves no trace of it.
  explicit GroupCommit(std::function<void(const Changes&)> transact)
      : transact_(std::move(transact)) {}

  // Returns once `changes` are committed, or throws what kept them from it. They may run on another
  // thread. They may also run twice: when a group fails, each of its members is tried alone.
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
  std::mutex mutex_;  // Guards what follows, and Member::done.
  std::vector<Member*> next_group_;
  bool committing_ = false;
};

}  // namespace kvlab
