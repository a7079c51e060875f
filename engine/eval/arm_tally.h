#pragma once

#include <map>

#include "common/job/job.h"
#include "engine/cache/arm_cache.h"

namespace kvlab {

// Sums up what an arm did to the layers of one sequence, stretch by stretch.
class ArmTally {
 public:
  void Add(int layer, const CacheOutcome& outcome) {
    Layer& sums = layers_[layer];
    sums.keys += outcome.keys.error;
    sums.values += outcome.values.error;
    sums.key_bits = outcome.keys.bits;
    sums.value_bits = outcome.values.bits;
    clamped_ |= outcome.keys.clamped || outcome.values.clamped;
  }

  // With no figures of tokens, and no usage.
  ArmResult Result(const ModelConfig& config, int64_t length) const {
    ArmResult result{.clamped = clamped_};
    double values = 0;
    for (const auto& [index, sums] : layers_) {
      result.layers.push_back({index, sums.keys.Relative(), sums.values.Relative()});
      // A running mean stays exact while the layers agree, as a budget of bits needs.
      const CacheShape cache = CacheOf(config, index);
      const double own = cache.values(Side::kKeys) * cache.Held(length);
      const double layers = (values += own) / own;
      result.key_bits += (sums.key_bits - result.key_bits) / layers;
      result.value_bits += (sums.value_bits - result.value_bits) / layers;
    }
    return result;
  }

 private:
  struct Layer {
    SquaredError keys;
    SquaredError values;
    double key_bits = 0;
    double value_bits = 0;
  };

  std::map<int, Layer> layers_;
  bool clamped_ = false;
};

}  // namespace kvlab
