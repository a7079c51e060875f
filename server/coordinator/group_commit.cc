#include "server/coordinator/group_commit.h"

namespace kvlab {

void GroupCommit::Run(const Changes& changes) {
  Member self{changes};
  std::unique_lock lock(mutex_);
  next_group_.push_back(&self);
  self.woken.wait(lock, [&] { return self.done || !committing_; });
  if (!self.done) {
    committing_ = true;
    const std::vector<Member*> group = std::exchange(next_group_, {});
    lock.unlock();
    Commit(group);
    lock.lock();
    committing_ = false;
    if (!next_group_.empty()) next_group_.front()->woken.notify_one();
    for (Member* member : group) {
      member->done = true;
      member->woken.notify_one();
    }
  }
  if (self.error) std::rethrow_exception(self.error);
}

void GroupCommit::Commit(const std::vector<Member*>& group) {
  try {
    transact_([&] {
      for (const Member* member : group) member->changes();
    });
    return;
  } catch (...) {
    if (group.size() == 1) {
      group.front()->error = std::current_exception();
      return;
    }
  }
  for (Member* member : group) Commit({member});
}

}  // namespace kvlab
