#include "engine/cache/layer_cache.h"

#include "engine/cache/cache_coder.h"
#include "engine/cache/eviction/token_scorer.h"
#include "engine/cache/pins.h"
#include "engine/cache/rolling_evictor.h"

namespace kvlab {

struct LayerCache::Buffers {
  Buffers(Arena& arena, const AttentionShape& shape, const CacheFormat& format) {
    const int64_t vectors = shape.kv_heads * shape.length;
    Arena evictor;
    if (format.eviction) MakeEvictor(evictor, shape, *format.eviction);
    int64_t most = evictor.used();
    if (format.eviction && format.eviction->every > 0)
      most = BytesOf<RollingEvictor>(shape, *format.eviction);
    bool keeps = false;
    bool ranks = false;
    for (size_t i = 0; i < shape.widths.size(); ++i) {
      const Quantizer& quantizer = format.quantizers[i];
      high.emplace_back();
      if (quantizer.keep.active()) high.back() = shape.TakePart(arena, shape.widths[i]);
      keeps |= quantizer.keep.active();
      ranks |= quantizer.keep.attended > 0;
      most = std::max(most, BytesOf<CacheCoder>(shape, shape.widths[i], quantizer));
    }
    received = arena.Take<double>(ranks ? vectors : 0);
    pins = arena.Take<int32_t>(keeps ? vectors : 0);
    dropped = arena.Take<int32_t>(format.eviction ? vectors : 0);
    scratch = arena.Lend(most);
  }

  // More precise copies of the keys and of the values, if some tokens are read at higher precision.
  std::vector<std::optional<Heads>> high;
  double* received;  // [kv_heads, tokens]
  int32_t* pins;     // [kv_heads, tokens]
  int32_t* dropped;  // [kv_heads, tokens]
  Arena scratch;     // Used first for quantizing, then for eviction.
};

int64_t LayerCache::BytesToHold(const AttentionShape& shape) {
  Arena counter;
  for (const int width : shape.widths) shape.TakePart(counter, width);
  if (shape.latent) shape.TakePart(counter, shape.head_dim);
  return counter.used();
}

int64_t LayerCache::BytesToCompress(const AttentionShape& shape, const CacheFormat& format) {
  return BytesOf<Buffers>(shape, format);
}

LayerCache::LayerCache(const DeviceContext& device, Arena arena, const AttentionShape& shape,
                       int64_t first)
    : CacheView(device, shape, first) {
  for (const int width : shape.widths)
    parts_.push_back(ExactPart(shape.TakePart(arena, width).Tokens(0, 0)));
  if (!shape.latent) return;
  joined_ = shape.TakePart(arena, shape.head_dim);
  // A kernel may read tokens that it then masks, so those must not be left undefined.
  device.backend.Zero(joined_.data, joined_.Head(0).bytes());
}

CachePart LayerCache::ExactPart(const Heads& vectors) const {
  const int64_t end = first_ + shape_.length;
  return {vectors, ExpectedHolding({}, vectors.dim, {end, end, shape_.window}, vectors.heads)};
}

void LayerCache::Append(const std::vector<Heads>& parts) {
  if (state_ != State::kExact || size() + parts.front().tokens > shape_.length)
    Fail(ErrorKind::kInternal, "tokens were appended to a full cache");
  for (size_t i = 0; i < parts_.size(); ++i) {
    Heads& held = parts_[i].vectors;
    device_->backend.Convert(parts.at(i), 1, held.Tokens(held.tokens, parts[i].tokens));
    held.tokens += parts[i].tokens;
  }
}

void LayerCache::Truncate(int64_t tokens) {
  if (state_ == State::kQuantized || tokens > size())
    Fail(ErrorKind::kInternal, "the cache has no exact copy of {} tokens", tokens);
  for (CachePart& one : parts_) one = ExactPart(one.vectors.Tokens(0, tokens));
  dropped_ = nullptr;
  rolling_ = false;
  state_ = State::kExact;
}

void LayerCache::Compress(const CacheFormat& format, const Projections& projections, Arena arena,
                          int64_t counted_from) {
  if (state_ != State::kExact || size() < shape_.length)
    Fail(ErrorKind::kInternal, "only a full and exact cache can be compressed");
  state_ = State::kLossless;
  const Buffers buffers(arena, shape_, format);
  std::vector<CodingOutcome> coded(parts_.size());
  // Quantize the keys last, because the values' quantizer may need to read the exact keys.
  for (size_t i = parts_.size(); i-- > 0;) {
    const Quantizer& quantizer = format.quantizers[i];
    if (quantizer == Quantizer{}) continue;
    if (quantizer.codec.quantizes() || quantizer.keep.high.quantizes()) state_ = State::kQuantized;
    const Heads& vectors = parts_[i].vectors;
    if (quantizer.before_rope) projections.keys_before_rope(first_, vectors);
    coded[i] = LayOut<CacheCoder>(buffers.scratch, shape_, vectors.dim, quantizer)
                   .Run(*device_, format.fitted[i],
                        {part(Side::kKeys).vectors, vectors, vectors, buffers.high[i],
                         counted_from - first_, first_});
    if (quantizer.before_rope) projections.apply_rope(first_, vectors);
    if (quantizer.before_rope && buffers.high[i]) projections.apply_rope(first_, *buffers.high[i]);
  }
  // Pin() restores the tokens that stay at high precision permanently. Do the keys first, because
  // the values to restore may be chosen by the attention that they receive, which depends on the
  // final keys.
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (const std::optional<Heads>& high = buffers.high[i])
      Pin(format.quantizers[i].keep, *high, projections, format.received, buffers, parts_[i]);
  }
  const TokenLists dropped = Evict(format, projections, buffers);
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Quantizer& quantizer = format.quantizers[i];
    CachePart& one = parts_[i];
    one.error = coded[i].error;
    one.clamped = coded[i].clamped;
    one.holding = Holding(quantizer, shape_.kv_heads, one.vectors.dim, format.span,
                          coded[i].high_bits, coded[i].low_bits,
                          CountUnpinned(quantizer.keep, format.span.length, one.pins, dropped));
  }
}

// Chooses the tokens that stay precise permanently, and copies them from `high` over the quantized
// vectors in `part`. After that, queries need to read `high` only for the window of recent tokens.
void LayerCache::Pin(const Keep& keep, const Heads& high, const Projections& projections,
                     std::vector<double>* known, const Buffers& buffers, CachePart& part) const {
  const Window window{keep.recent, keep.block};
  std::vector<double> unshared;
  std::vector<double>& received = known != nullptr && keep.attended > 0 ? *known : unshared;
  if (keep.attended > 0 && received.empty()) {
    // With Ranking::kCausal, attention to a token counts only while it is in the recent window.
    received = AttentionReceived(
        projections,
        keep.ranking == Ranking::kScored ? shape_.scored_queries() : TokenRange{0, size()},
        buffers.received,
        keep.ranking == Ranking::kCausal ? WindowPart{window, true} : WindowPart{});
  }
  const int64_t ranked = std::ssize(received) / high.heads;
  Keep own = keep;
  own.sinks = std::max<int64_t>(keep.sinks - first_, 0);
  std::vector<int32_t> rows;  // The pinned vectors, counted through one head after another.
  for (int head = 0; head < high.heads; ++head) {
    part.pins.push_back(
        ChoosePins(own, size(), std::span(received).subspan(head * ranked, ranked)));
    for (const int32_t token : part.pins.back())
      rows.push_back(static_cast<int32_t>(head * size() + token));
  }
  if (!rows.empty()) {
    const auto all_rows = [](const Heads& x) {
      return Matrix{x.data, x.type, x.heads * x.tokens, x.dim, x.dim};
    };
    UploadAll(device_->backend, rows, buffers.pins);
    device_->backend.CopyRows(all_rows(high), buffers.pins, std::ssize(rows),
                              all_rows(part.vectors));
  }
  part.window = window;
  if (keep.recent > 0 || keep.block > 1) part.recent = high;
}

// Chooses the tokens to evict. Returns them if eviction happens once, and returns no tokens if it
// repeats during the span. Evicted tokens stay in memory. `dropped_` records the query position at
// which each is evicted, and the attention kernels skip the token for queries from that position
// on.
TokenLists LayerCache::Evict(const CacheFormat& format, const Projections& projections,
                             const Buffers& buffers) {
  const SpanSize& span = format.span;
  if (!span.dropped && !span.rolling) return {};
  Arena arena = buffers.scratch;
  TokenLists dropped;
  std::vector<int32_t> dropped_at(shape_.kv_heads * size(), kNeverDropped);
  if (span.rolling) {
    dropped_at =
        RollingEvictor(arena, shape_, *format.eviction).Run(*this, projections, *span.rolling);
  } else {
    dropped = MakeEvictor(arena, shape_, *format.eviction)(*this, projections, span,
                                                           format.score_by_script);
    for (int head = 0; head < shape_.kv_heads; ++head) {
      for (const int32_t token : dropped[head])
        dropped_at[head * size() + token] = static_cast<int32_t>(span.context);
    }
  }
  UploadAll(device_->backend, dropped_at, buffers.dropped);
  dropped_ = buffers.dropped;
  dropped_from_ = span.rolling ? span.rolling->every : span.context;
  rolling_ = span.rolling.has_value();
  return dropped;
}

}  // namespace kvlab
