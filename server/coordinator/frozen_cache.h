#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "server/store/store.h"

namespace kvlab {

// What never changes once an experiment is prepared.
struct Frozen {
  Experiment experiment;
  bool remote = false;
  std::optional<Prepared> prepared;  // Without its tokens and their offsets.
  // It may be longer than the experiment needs: experiments on one text share it.
  std::shared_ptr<const std::vector<int32_t>> tokens;
};

// Holds every experiment that has jobs queued and a few more, up to a limit of bytes, so that a job
// costs no reading however many take turns. One thread at a time.
class FrozenCache {
 public:
  explicit FrozenCache(Store& store) : store_(store) {}

  // Returns the experiment's data, loading it if need be. The result is valid until the next call.
  const Frozen& Of(int64_t id);
  void Forget(int64_t id) { entries_.erase(id); }

 private:
  struct Entry {
    Frozen frozen;
    int64_t own_bytes = 0;  // All but the tokens.
    int64_t last_use = 0;
  };

  std::shared_ptr<const std::vector<int32_t>> Share(const Experiment& experiment,
                                                    std::vector<int32_t> tokens) const;
  void MakeRoom();

  Store& store_;
  std::map<int64_t, Entry> entries_;
  int64_t uses_ = 0;
};

}  // namespace kvlab
