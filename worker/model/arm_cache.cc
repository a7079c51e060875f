#include "worker/model/arm_cache.h"

#include <cmath>

#include "common/bits.h"
#include "worker/model/cache_coder.h"
#include "worker/model/pins.h"

namespace kvlab {
namespace {

std::optional<Heads> TakeHighCopy(Arena& arena, const PassShape& shape,
                                  const Quantizer& quantizer) {
  return quantizer.keep.active() ? std::optional(TakeCacheCopy(arena, shape)) : std::nullopt;
}

}  // namespace

ArmCache::ArmCache(Arena& arena, const PassShape& shape, const Arm& arm)
    : arm_(arm),
      high_keys_(TakeHighCopy(arena, shape, arm.keys)),
      high_values_(TakeHighCopy(arena, shape, arm.values)),
      received_(arena.Take<double>(
          arm.values.keep.attended > 0 ? shape.config.kv_heads * shape.length : 0)),
      pins_(arena.Take<int32_t>(high_keys_ || high_values_ ? shape.length : 0)),
      coder_room_(arena.Lend(std::max(BytesOf<CacheCoder>(shape, arm.keys),
                                      BytesOf<CacheCoder>(shape, arm.values)))) {}

CacheOutcome ArmCache::Apply(AttentionLayer& layer, const FittedQuantizer& keys,
                             const FittedQuantizer& values) const {
  CacheOutcome outcome;
  // A ledger groups values by the unquantized keys, but tokens are ranked by the arm's own.
  outcome.values.error = Code(layer, Side::kValues, values);
  outcome.keys.error = Code(layer, Side::kKeys, keys);
  ApplyKeep(layer, Side::kKeys, {}, outcome.keys);
  ApplyKeep(layer, Side::kValues, Rank(layer), outcome.values);
  return outcome;
}

double ArmCache::Code(AttentionLayer& layer, Side side, const FittedQuantizer& fitted) const {
  const Quantizer& quantizer = arm_.side(side);
  if (quantizer == Quantizer{}) return 0;
  const Heads& cache = layer.cache().side(side);
  const SquaredSums sums =
      LayOut<CacheCoder>(coder_room_, layer.workspace().shape(), quantizer)
          .Run(layer.workspace(), fitted, {layer.cache().keys, cache, cache, High(side)});
  return sums.source > 0 ? std::sqrt(sums.error / sums.source) : 0;
}

std::vector<double> ArmCache::Rank(AttentionLayer& layer) const {
  const Keep& keep = arm_.values.keep;
  if (keep.attended == 0) return {};
  Backend& backend = layer.workspace().backend();
  const PassShape& shape = layer.workspace().shape();
  const int64_t count = shape.config.kv_heads * shape.length;
  backend.Zero(received_, count * static_cast<int64_t>(sizeof(double)));

  ReceivedCall call{.keys = layer.cache().keys,
                    .key_window = {arm_.keys.keep.recent, arm_.keys.keep.block},
                    .recent_keys = high_keys_.value_or(layer.cache().keys),
                    .sums = received_};
  // A block's pins may depend only on the queries that still have it in their window.
  if (keep.ranking == Ranking::kCausal) call.counted = {{keep.recent, keep.block}, true};
  const TokenRange queries =
      keep.ranking == Ranking::kScored ? shape.scored_queries() : TokenRange{0, shape.length};
  for (const TokenRange& tile : Tiles(queries, shape.tiles.tokens)) {
    call.queries = layer.Queries(tile);
    call.first_query = tile.begin;
    backend.AddAttentionReceived(call);
    layer.workspace().KeepAlive();
  }
  std::vector<double> received = DownloadAll(backend, received_, count);
  if (!std::ranges::all_of(received, [](double sum) { return std::isfinite(sum); })) {
    FailNonFinite(fmt::format("the attention of layer {}", layer.index()));
  }
  return received;
}

void ArmCache::ApplyKeep(AttentionLayer& layer, Side side, const std::vector<double>& received,
                         SideOutcome& outcome) const {
  const Quantizer& quantizer = arm_.side(side);
  const Keep& keep = quantizer.keep;
  const Heads& low = layer.cache().side(side);
  double high_share = 0;
  if (const std::optional<Heads>& high = High(side)) {
    Backend& backend = layer.workspace().backend();
    const int64_t ranked = std::ssize(received) / low.heads;
    for (int head = 0; head < low.heads; ++head) {
      const std::vector<int32_t>& pins = outcome.pins.emplace_back(
          ChoosePins(keep, low.tokens, std::span(received).subspan(head * ranked, ranked)));
      high_share += HighShare(keep, low.tokens, pins) / low.heads;
      if (pins.empty()) continue;
      UploadAll(backend, pins, pins_);
      backend.CopyRows(high->Head(head), pins_, std::ssize(pins), low.Head(head));
    }
    if (keep.recent > 0 || keep.block > 1)
      layer.SetWindow(side, {{keep.recent, keep.block}, *high});
  }
  outcome.bits = QuantizerBits(quantizer, low.dim, high_share);
}

}  // namespace kvlab
