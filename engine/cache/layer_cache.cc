#include "engine/cache/layer_cache.h"

#include "engine/cache/eviction/token_scorer.h"
#include "engine/cache/pins.h"
#include "engine/cache/rolling_evictor.h"

namespace kvlab {

struct LayerCache::Buffers {
  Buffers(Arena& arena, const AttentionShape& shape, const CacheFormat& format,
          int64_t lender_length) {
    const int64_t vectors = shape.kv_heads * shape.length;
    const bool borrowed = lender_length > 0;
    // Attention needs the same strides in all the copies that it reads, borrowed ones included.
    AttentionShape strided = shape;
    strided.length = std::max(shape.length, lender_length);
    const auto take_if = [&](bool needed, int width) -> std::optional<Heads> {
      if (!needed) return std::nullopt;
      return strided.TakePart(arena, width).Tokens(0, shape.length);
    };
    Arena evictor;
    if (format.eviction) MakeEvictor(evictor, shape, *format.eviction);
    int64_t most = evictor.used();
    if (format.eviction && format.eviction->every > 0)
      most = BytesOf<RollingEvictor>(shape, *format.eviction);
    bool keeps = false;
    bool ranks = false;
    for (size_t i = 0; i < shape.widths.size(); ++i) {
      const Quantizer& quantizer = format.quantizers[i];
      const bool high_is_borrowed = borrowed && !quantizer.keep.high.quantizes();
      low.push_back(take_if(borrowed && quantizer != Quantizer{}, shape.widths[i]));
      high.push_back(take_if(quantizer.keep.active() && !high_is_borrowed, shape.widths[i]));
      keeps |= quantizer.keep.active();
      ranks |= quantizer.keep.attended > 0;
      most = std::max(most, BytesOf<CacheCoder>(shape, shape.widths[i], quantizer));
    }
    received = arena.Take<double>(ranks ? vectors : 0);
    pins = arena.Take<int32_t>(keeps ? vectors : 0);
    dropped = arena.Take<int32_t>(format.eviction ? vectors : 0);
    scratch = arena.Lend(most);
  }

  // These have an entry for each side. `low` replaces borrowed vectors that are quantized. `high`
  // is the more precise copy, unless none is needed or the borrowed vectors serve as one.
  std::vector<std::optional<Heads>> low;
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

int64_t LayerCache::BytesToCompress(const AttentionShape& shape, const CacheFormat& format,
                                    bool borrowed) {
  return BytesOf<Buffers>(shape, format, borrowed ? shape.length : 0);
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

LayerCache::LayerCache(const CacheView& exact, const TokenRange& tokens)
    : CacheView(exact), lender_length_(exact.size()) {
  first_ = tokens.begin;
  shape_.length = tokens.size();
  for (CachePart& one : parts_) one = ExactPart(one.vectors.Tokens(tokens.begin, tokens.size()));
}

CachePart LayerCache::ExactPart(const Heads& vectors) const {
  const int64_t end = first_ + shape_.length;
  return {vectors, ExpectedHolding({}, vectors.dim, {end, end, shape_.window}, vectors.heads)};
}

std::pair<Heads, Heads> LayerCache::Append(int64_t tokens) {
  const int64_t first = size();
  if (state_ != State::kExact || first + tokens > shape_.length)
    Fail(ErrorKind::kInternal, "tokens were appended to a full cache");
  for (CachePart& one : parts_) one.vectors.tokens += tokens;
  return {part(Side::kKeys).vectors.Tokens(first, tokens),
          part(Side::kValues).vectors.Tokens(first, tokens)};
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
  const Buffers buffers(arena, shape_, format, lender_length_);
  // Quantize the keys last, because the values' quantizer may need to read the exact keys.
  for (size_t i = parts_.size(); i-- > 0;) Quantize(i, format, projections, buffers, counted_from);
  Select(format, projections, buffers);
}

void LayerCache::KeepInstead(const CacheFormat& format, const Projections& projections,
                             Arena arena) {
  if (state_ == State::kExact) Fail(ErrorKind::kInternal, "the cache has not been compressed");
  Select(format, projections, Buffers(arena, shape_, format, lender_length_));
}

void LayerCache::Quantize(size_t side, const CacheFormat& format, const Projections& projections,
                          const Buffers& buffers, int64_t counted_from) {
  const Quantizer& quantizer = format.quantizers[side];
  Quantized& quantized = quantized_.at(side) = {};
  if (quantizer == Quantizer{}) return;
  if (quantizer.codec.quantizes() || quantizer.keep.high.quantizes()) state_ = State::kQuantized;
  const Heads exact = parts_[side].vectors;
  const Heads low = buffers.low[side].value_or(exact);
  const std::optional<Heads>& high = buffers.high[side];
  if (quantizer.before_rope) projections.keys_before_rope(first_, low);
  const Heads source = quantizer.before_rope ? low : exact;
  const bool is_keys = side == static_cast<size_t>(Side::kKeys);
  quantized.outcome = LayOut<CacheCoder>(buffers.scratch, shape_, low.dim, quantizer)
                          .Run(*device_, format.fitted[side],
                               {is_keys ? source : part(Side::kKeys).vectors, source, low, high,
                                counted_from - first_, first_});
  if (quantizer.before_rope) projections.apply_rope(first_, low);
  if (quantizer.before_rope && high) projections.apply_rope(first_, *high);
  parts_[side].vectors = low;
  if (!quantizer.keep.active()) return;
  quantized.high = high.value_or(exact);
  if (!high) quantized.outcome.high_bits = kUnquantizedBits;
}

// Chooses the tokens that stay precise and those that are evicted, and counts the cache's bits.
void LayerCache::Select(const CacheFormat& format, const Projections& projections,
                        const Buffers& buffers) {
  // Pin() restores the tokens that stay at high precision permanently. Do the keys first, because
  // the values to restore may be chosen by the attention that they receive, which depends on the
  // final keys.
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (const std::optional<Heads>& high = quantized_.at(i).high)
      Pin(format.quantizers[i].keep, *high, projections, format.received, buffers, parts_[i]);
  }
  const TokenLists dropped = Evict(format, projections, buffers);
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Quantizer& quantizer = format.quantizers[i];
    CachePart& one = parts_[i];
    const CodingOutcome& coded = quantized_.at(i).outcome;
    one.error = coded.error;
    one.clamped = coded.clamped;
    one.holding = Holding(quantizer, shape_.kv_heads, one.vectors.dim, format.span, coded.high_bits,
                          coded.low_bits,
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
  const int64_t head_rows = high.head_stride / high.dim;
  part.pins.clear();
  for (int head = 0; head < high.heads; ++head) {
    part.pins.push_back(
        ChoosePins(own, size(), std::span(received).subspan(head * ranked, ranked)));
    for (const int32_t token : part.pins.back())
      rows.push_back(static_cast<int32_t>(head * head_rows + token));
  }
  if (!rows.empty()) {
    UploadAll(device_->backend, rows, buffers.pins);
    device_->backend.CopyRows(AllRows(high), buffers.pins, std::ssize(rows), AllRows(part.vectors));
  }
  part.window = window;
  part.recent = keep.recent > 0 || keep.block > 1 ? std::optional(high) : std::nullopt;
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
