#include "engine/cache/arm_cache.h"

#include <algorithm>
#include <numeric>

#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"
#include "common/quantizer/bits.h"
#include "engine/cache/pins.h"

namespace kvlab {
namespace {

std::optional<Heads> TakeHighCopy(Arena& arena, const AttentionShape& shape,
                                  const Quantizer& quantizer) {
  return quantizer.keep.active() ? std::optional(TakeCacheCopy(arena, shape)) : std::nullopt;
}

using TokenLists = std::vector<std::vector<int32_t>>;

UnpinnedTokens CountUnpinned(const Keep& keep, int64_t length, const TokenLists& pins,
                             const TokenLists& dropped) {
  if (keep.attended == 0 && dropped.empty()) {
    // The pins of a stretch are only its own sinks.
    return [sinks = keep.sinks](int64_t first, int64_t end, bool /*evicted*/) {
      return static_cast<double>(std::max<int64_t>(end - std::max(first, sinks), 0));
    };
  }
  TokenLists not_low = dropped;
  for (size_t head = 0; head < std::min(pins.size(), dropped.size()); ++head) {
    not_low[head].clear();
    std::ranges::set_union(pins[head], dropped[head], std::back_inserter(not_low[head]));
  }
  return [before = UnpinnedBefore(pins, length), after = UnpinnedBefore(not_low, length)](
             int64_t first, int64_t end, bool evicted) {
    const std::vector<double>& counts = evicted ? after : before;
    return counts[end] - counts[first];
  };
}

Holding HoldingOf(const AttentionLayer& layer, const Arm& arm, Side side,
                  const CodingOutcome& coded, const TokenLists& pins, const TokenLists& dropped) {
  const Workspace& workspace = layer.workspace();
  const SpanSize span =
      HeldSpan({workspace.sequence().context, workspace.sequence().length}, arm.evict,
               CachesOf(workspace.config()), CacheOf(workspace.config(), layer.index()));
  return {arm.side(side), layer.spec().head_dim,
          span,           coded.high_bits,
          coded.low_bits, CountUnpinned(arm.side(side).keep, span.length, pins, dropped)};
}

}  // namespace

ArmCache::ArmCache(Arena& arena, const AttentionShape& shape, const Arm& arm)
    : arm_(arm),
      high_keys_(TakeHighCopy(arena, shape, arm.keys)),
      high_values_(TakeHighCopy(arena, shape, arm.values)),
      received_(
          arena.Take<double>(arm.values.keep.attended > 0 ? shape.kv_heads * shape.length : 0)),
      pins_(arena.Take<int32_t>(high_keys_ || high_values_ ? shape.length : 0)),
      dropped_(arena.Take<uint8_t>(arm.evict ? shape.kv_heads * shape.length : 0)),
      coder_room_(arena.Lend(
          std::max({BytesOf<CacheCoder>(shape, arm.keys), BytesOf<CacheCoder>(shape, arm.values),
                    arm.evict ? BytesOf<TokenScorer>(shape, *arm.evict) : 0}))) {}

CacheOutcome ArmCache::Apply(AttentionLayer& layer, const FittedQuantizer& keys,
                             const FittedQuantizer& values, const ScoreByScript& scorer) const {
  // Ledgers and scripts of values see the unquantized keys, but tokens are ranked by the arm's own.
  const CodingOutcome coded_values = Code(layer, Side::kValues, values);
  layer.SetKeysBeforeRope(arm_.keys.before_rope);
  const CodingOutcome coded_keys = Code(layer, Side::kKeys, keys);
  layer.SetKeysBeforeRope(false);
  if (arm_.keys.before_rope && high_keys_) layer.TurnKeys(*high_keys_);
  CacheOutcome outcome;
  outcome.keys = ApplyKeep(layer, Side::kKeys, coded_keys, {});
  outcome.values = ApplyKeep(layer, Side::kValues, coded_values, Rank(layer));
  outcome.dropped = Evict(layer, scorer);
  outcome.keys.holding =
      HoldingOf(layer, arm_, Side::kKeys, coded_keys, outcome.keys.pins, outcome.dropped);
  outcome.values.holding =
      HoldingOf(layer, arm_, Side::kValues, coded_values, outcome.values.pins, outcome.dropped);
  return outcome;
}

TokenLists ArmCache::Evict(AttentionLayer& layer, const ScoreByScript& scorer) const {
  if (!arm_.evict) return {};
  const AttentionShape& shape = layer.shape();
  const Workspace& workspace = layer.workspace();
  const Sequence& sequence = workspace.sequence();
  const CacheShapes caches = CachesOf(workspace.config());
  if (!IsEvictable(CacheOf(workspace.config(), layer.index()), caches, sequence.length)) return {};
  const int64_t kept = KeptTokens(*arm_.evict, sequence.context, caches, layer.index());
  TokenLists dropped =
      ChooseDropped(LayOut<TokenScorer>(coder_room_, shape, *arm_.evict).Score(layer, scorer),
                    shape.kv_heads, kept, arm_.evict->adaptive);
  std::vector<uint8_t> flags(shape.kv_heads * shape.length);
  for (int head = 0; head < shape.kv_heads; ++head) {
    for (const int32_t token : dropped[head]) flags[head * shape.length + token] = 1;
  }
  UploadAll(workspace.backend(), flags, dropped_);
  layer.SetDropped(dropped_);
  return dropped;
}

CodingOutcome ArmCache::Code(AttentionLayer& layer, Side side,
                             const FittedQuantizer& fitted) const {
  const Quantizer& quantizer = arm_.side(side);
  const Heads& cache = layer.cache().side(side);
  if (quantizer == Quantizer{}) return {.low_bits = CodecBits(quantizer.codec, cache.dim)};
  return LayOut<CacheCoder>(coder_room_, layer.shape(), quantizer)
      .Run(layer.workspace(), fitted,
           {layer.cache().keys, cache, cache, High(side),
            layer.stretch().queries.begin - layer.stretch().held.begin});
}

std::vector<double> ArmCache::Rank(AttentionLayer& layer) const {
  const Keep& keep = arm_.values.keep;
  if (keep.attended == 0) return {};
  const AttentionShape shape = layer.shape();
  ReceivedCall call{.keys = layer.cache().keys,
                    .key_window = {arm_.keys.keep.recent, arm_.keys.keep.block},
                    .recent_keys = high_keys_.value_or(layer.cache().keys),
                    .sums = received_};
  // A block's pins may depend only on the queries that still have it in their window.
  if (keep.ranking == Ranking::kCausal) call.counted = {{keep.recent, keep.block}, true};
  return layer.Received(call, keep.ranking == Ranking::kScored ? layer.scored_queries()
                                                               : TokenRange{0, shape.length});
}

SideOutcome ArmCache::ApplyKeep(AttentionLayer& layer, Side side, const CodingOutcome& coded,
                                const std::vector<double>& received) const {
  SideOutcome outcome{.error = coded.error, .clamped = coded.clamped};
  const Keep& keep = arm_.side(side).keep;
  const Heads& low = layer.cache().side(side);
  if (const std::optional<Heads>& high = High(side)) {
    Backend& backend = layer.workspace().backend();
    const int64_t ranked = std::ssize(received) / low.heads;
    Keep own = keep;
    own.sinks = std::max<int64_t>(keep.sinks - layer.stretch().held.begin, 0);
    for (int head = 0; head < low.heads; ++head) {
      const std::vector<int32_t>& pins = outcome.pins.emplace_back(
          ChoosePins(own, low.tokens, std::span(received).subspan(head * ranked, ranked)));
      if (pins.empty()) continue;
      UploadAll(backend, pins, pins_);
      backend.CopyRows(high->Head(head), pins_, std::ssize(pins), low.Head(head));
    }
    if (keep.recent > 0 || keep.block > 1)
      layer.SetWindow(side, {{keep.recent, keep.block}, *high});
  }
  return outcome;
}

int64_t CodedTogether(const Arm& arm, int layer) {
  int64_t tokens = 1;
  for (const Side side : {Side::kKeys, Side::kValues}) {
    const Quantizer& quantizer = QuantizerAt(arm, side, layer);
    for (const Codec* codec : {&quantizer.codec, &quantizer.keep.high}) {
      if (codec->scripted() || codec->ledger != KeyGrouping::kNone) return 0;
    }
    if (quantizer.keep.attended > 0) return 0;
    tokens = std::lcm(tokens, quantizer.keep.block);
  }
  return tokens < kMostCodedTogether ? tokens : 0;
}

Arm ArmAtLayer(const Arm& arm, int layer) {
  return {.name = arm.name,
          .keys = QuantizerAt(arm, Side::kKeys, layer),
          .values = QuantizerAt(arm, Side::kValues, layer),
          .evict = EvictionAt(arm, layer)};
}

}  // namespace kvlab
