#pragma once

#include <optional>
#include <vector>

#include "common/experiment/experiment.h"
#include "common/quantizer/holding.h"
#include "engine/blocks/attention.h"
#include "engine/cache/cache_coder.h"
#include "engine/cache/fitted.h"
#include "engine/cache/token_scorer.h"

namespace kvlab {

// What a quantizer did to one layer's keys or values.
struct SideOutcome {
  SquaredError error;                      // Of the stretch's queries' own tokens.
  Holding holding;                         // Of the whole span.
  bool clamped = false;                    // CodingOutcome::clamped
  std::vector<std::vector<int32_t>> pins;  // For each KV head, under a keep rule.
};

struct CacheOutcome {
  SideOutcome keys;
  SideOutcome values;
  std::vector<std::vector<int32_t>> dropped;  // For each KV head, if the layer evicts.
};

// Turns a layer's cache into what an arm's queries see: the low copies with pinned tokens merged
// in, and the high copies inside the windows, less what is evicted. `arm` is that of one layer,
// from ArmAtLayer().
class ArmCache {
 public:
  ArmCache(Arena& arena, const AttentionShape& shape, const Arm& arm);

  CacheOutcome Apply(AttentionLayer& layer, const FittedQuantizer& keys,
                     const FittedQuantizer& values, const ScoreByScript& scorer) const;

 private:
  const std::optional<Heads>& High(Side side) const {
    return side == Side::kKeys ? high_keys_ : high_values_;
  }
  CodingOutcome Code(AttentionLayer& layer, Side side, const FittedQuantizer& fitted) const;
  // [kv_heads, span]
  std::vector<double> Rank(AttentionLayer& layer) const;
  SideOutcome ApplyKeep(AttentionLayer& layer, Side side, const CodingOutcome& coded,
                        const std::vector<double>& received) const;
  std::vector<std::vector<int32_t>> Evict(AttentionLayer& layer, const ScoreByScript& scorer) const;

  const Arm& arm_;
  std::optional<Heads> high_keys_;
  std::optional<Heads> high_values_;
  double* received_;  // [kv_heads, span], if tokens are ranked.
  int32_t* pins_;     // [span], under a keep rule.
  uint8_t* dropped_;  // [kv_heads, span], under eviction.
  Arena coder_room_;  // For one side's CacheCoder at a time, and then the TokenScorer.
};

// The arm with no layer rules, and the quantizers that it has in `layer`.
Arm ArmAtLayer(const Arm& arm, int layer);

inline constexpr int64_t kMostCodedTogether = 1 << 20;

// PassShape::coded_together. Scripts, ledgers and rankings look along the whole span.
int64_t CodedTogether(const Arm& arm, int layer);

inline int64_t ArmCacheBytes(const AttentionShape& shape, const Arm& arm, int layer) {
  return BytesOf<ArmCache>(shape, ArmAtLayer(arm, layer));
}

}  // namespace kvlab
