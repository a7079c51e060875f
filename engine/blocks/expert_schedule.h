#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/backend/attention.h"

namespace kvlab {

// Limits on how many experts run together, and on how many slots (see ExpertSchedule) they process
// in one step.
struct ExpertLimits {
  int experts = 1;
  int64_t slots = 0;  // A multiple of `unit`. An expert with more slots takes several steps.
  int64_t unit = 1;   // Each expert's slots are padded to a multiple of this.
};

// The order in which a batch's tokens go through their experts. A slot is one row of input to an
// expert, so a token has one slot for each expert that it is routed to. The slots are sorted by
// expert and then by token. Consecutive experts form groups, each as large as ExpertLimits allows.
// A group's experts are loaded together, and run in the same matrix products.
struct ExpertSchedule {
  struct Run {
    int expert;
    TokenRange slots;
  };

  // `chosen` and `chosen_weights` are [tokens, per_token], as Backend::Route() gives them.
  ExpertSchedule(std::span<const int32_t> chosen, std::span<const float> chosen_weights,
                 int per_token, int experts, const ExpertLimits& limits);

  std::vector<std::vector<Run>> groups;
  // These have an entry for each slot. `tokens` gives the slot's token, or 0 for padding. The other
  // three are the arrays of RowTargets, which add each slot's output to its token's sum. `next`
  // links a token's slots within one group.
  std::vector<int32_t> tokens;
  std::vector<int32_t> rows;
  std::vector<float> weights;
  std::vector<int32_t> next;
};

}  // namespace kvlab
