#include "engine/blocks/expert_schedule.h"

namespace kvlab {

ExpertSchedule::ExpertSchedule(std::span<const int32_t> chosen,
                               std::span<const float> chosen_weights, int per_token, int experts,
                               const ExpertLimits& limits) {
  std::vector<int64_t> loads(experts);
  for (const int32_t expert : chosen) ++loads[expert];
  std::vector<int64_t> free_slots(experts);
  int64_t count = 0;
  for (int expert = 0; expert < experts; ++expert) {
    if (loads[expert] == 0) continue;
    const TokenRange slots{count,
                           count + (loads[expert] + limits.unit - 1) / limits.unit * limits.unit};
    if (groups.empty() || std::ssize(groups.back()) == limits.experts ||
        slots.end - groups.back().front().slots.begin > limits.slots) {
      groups.emplace_back();
    }
    groups.back().push_back({expert, slots});
    free_slots[expert] = count;
    count = slots.end;
  }

  tokens.resize(count);
  rows.resize(count, -1);
  weights.resize(count);
  next.resize(count);
  for (size_t i = 0; i < chosen.size(); ++i) {
    const int64_t slot = free_slots[chosen[i]]++;
    tokens[slot] = static_cast<int32_t>(i / per_token);
    weights[slot] = chosen_weights[i];
  }

  std::vector<int64_t> latest_slots(chosen.size() / per_token, -1);
  for (const std::vector<Run>& group : groups) {
    for (const Run& run : group) {
      for (int64_t slot = run.slots.begin; slot < free_slots[run.expert]; ++slot) {
        int64_t& latest = latest_slots[tokens[slot]];
        if (latest < group.front().slots.begin) {
          rows[slot] = tokens[slot];
        } else {
          next[latest] = static_cast<int32_t>(slot - latest);
        }
        latest = slot;
      }
    }
  }
}

}  // namespace kvlab
