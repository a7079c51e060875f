#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "common/job/dump_part.h"

namespace kvlab {

// Passes each dump's parts from its worker to its reader, holding only a few. Callable from any
// thread, and independent of the coordinator's lock.
class DumpRelay {
 public:
  static constexpr size_t kMostParts = 2;  // Of each dump.

  // An experiment's parts are taken for as long as its one reader lives.
  class Reader {
   public:
    Reader(DumpRelay& relay, int64_t experiment_id);
    ~Reader();
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;

    // Removes and returns the oldest part, or returns nothing if none comes within `wait`.
    std::optional<DumpPart> Take(std::chrono::milliseconds wait);

   private:
    DumpRelay& relay_;
    const int64_t experiment_id_;
  };

  // Waits up to `wait` for room, and refuses if by then there is no reader. An attempt starts with
  // a listing, which shuts out every earlier attempt. An empty part takes no room.
  DumpReceipt Put(int64_t experiment_id, int64_t attempt_id, DumpPart part,
                  std::chrono::milliseconds wait);

 private:
  struct Lane {
    int64_t attempt_id = 0;  // That of the last listing.
    std::deque<DumpPart> parts;
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int64_t, Lane> lanes_;  // By experiment.
};

}  // namespace kvlab
