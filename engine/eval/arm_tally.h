#pragma once

#include <map>

#include "common/job/job.h"
#include "engine/cache/arm_cache.h"

namespace kvlab {

// Sums up what an arm did to the layers of one sequence, stretch by stretch.
class ArmTally {
 public:
  explicit ArmTally(int64_t length) : keys_held_(length), values_held_(length) {}

  void Add(const CacheShape& cache, const CacheOutcome& outcome) {
    const auto [place, is_new] = layers_.try_emplace(cache.layer);
    Errors& errors = place->second;
    errors.keys += outcome.keys.error;
    errors.values += outcome.values.error;
    result_.clamped |= outcome.keys.clamped || outcome.values.clamped;
    if (!is_new) return;  // Each stretch gives what the whole span holds.

    const int64_t length = std::ssize(keys_held_);
    const double own = cache.values(Side::kKeys) * cache.Held(length);
    // A running mean stays exact while the layers agree, as a budget of bits needs.
    const double layers = (values_ += own) / own;
    result_.key_bits += (outcome.keys.holding.Bits() - result_.key_bits) / layers;
    result_.value_bits += (outcome.values.holding.Bits() - result_.value_bits) / layers;
    for (int64_t query = 0; query < length; ++query) {
      keys_held_[query] += (outcome.keys.holding.At(query) - keys_held_[query]) / layers;
      values_held_[query] += (outcome.values.holding.At(query) - values_held_[query]) / layers;
    }
  }

  // With no figures of tokens, and no usage.
  ArmResult Result() const {
    ArmResult result = result_;
    for (const auto& [index, errors] : layers_)
      result.layers.push_back({index, errors.keys.Relative(), errors.values.Relative()});
    for (size_t query = 0; query < keys_held_.size(); ++query) {
      const double values = values_held_[query];
      result.reading_bits = std::max(result.reading_bits, (keys_held_[query] + values) / 2);
      result.reading_value_bits = std::max(result.reading_value_bits, values);
    }
    return result;
  }

 private:
  struct Errors {
    SquaredError keys;
    SquaredError values;
  };

  std::map<int, Errors> layers_;
  ArmResult result_;
  double values_ = 0;  // For each token and side, in the layers so far.
  // [query]: bits per value, as the weighted mean over the layers so far.
  std::vector<double> keys_held_;
  std::vector<double> values_held_;
};

}  // namespace kvlab
