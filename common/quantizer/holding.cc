#include "common/quantizer/holding.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kvlab {
namespace {

// Some quantizers share scales between the tokens of a block. Returns the bits per value that those
// scales take, or 0 if there are none.
double SharedBits(const Codec& codec) {
  if (codec.block() == 1) return 0;
  return codec.axis == Axis::kChannel ? GroupBits(codec, codec.group, 0) / codec.group
                                      : double{kUnquantizedBits} / codec.balance;
}

// Returns the bits per value that an eviction itself costs. Each context token has a one-bit flag
// that says whether it was kept, and keys and values each pay half. If blocks of tokens share
// scales and the dropped tokens are consecutive, the scales of the partly dropped block at each end
// must still be stored, so they count too.
double EvictionBits(const Codec& codec, int head_dim, const SpanSize& span) {
  if (!span.dropped) return 0;
  const int64_t at_ends = span.run_from ? std::min(*span.dropped, int64_t{2} * codec.block()) : 0;
  return (static_cast<double>(span.context) / (2.0 * head_dim) +
          SharedBits(codec) * static_cast<double>(at_ends)) /
         static_cast<double>(span.length);
}

// The setting `attended` ranks the tokens of a block by attention, and pins the top share (keeps it
// at high precision). Returns the number of tokens in such a block.
int64_t RankedTogether(const Keep& keep, const SpanSize& span) {
  return keep.ranking == Ranking::kCausal ? keep.block : span.length;
}

UnpinnedTokens EvenlySpread(const Keep& keep, const SpanSize& span) {
  const int64_t ranked = RankedTogether(keep, span);
  // Ranking::kScored pins the tokens that the scored queries attend to most. With a sliding window,
  // those queries see only the last tokens, so only those get pinned.
  const bool late = keep.ranking == Ranking::kScored && span.window > 0;
  const int64_t among = late ? std::min(ranked, span.length - span.context + span.window) : ranked;
  const double pinned = std::min(
      1.0, static_cast<double>(ShareOf(keep.attended, ranked)) / static_cast<double>(among));
  return [pinned, sinks = keep.sinks](int64_t first, int64_t end, bool /*evicted*/) {
    return static_cast<double>(std::max<int64_t>(end - std::max(first, sinks), 0)) * (1 - pinned);
  };
}

// Returns a counter of the tokens that are not pinned (kept at high precision). It gives the
// smallest count that any run could have if `fewest` is true, and otherwise the largest.
UnpinnedTokens WorstCase(const Keep& keep, const SpanSize& span, bool fewest) {
  const int64_t block = RankedTogether(keep, span);
  const int64_t quota = ShareOf(keep.attended, block);
  // Returns how many of `tokens` tokens of one block are pinned, if the block has `quota` pinned
  // tokens in all. `fewest` asks for the fewest unpinned tokens, so this then returns the largest
  // possible number, and otherwise the smallest.
  const auto pins_among = [=](int64_t tokens) {
    return fewest ? std::min(tokens, quota) : std::max<int64_t>(tokens - (block - quota), 0);
  };
  const auto unpinned = [=, sinks = keep.sinks](int64_t first, int64_t end) {
    first = std::max(first, sinks);
    const int64_t tokens = std::max<int64_t>(end - first, 0);
    if (quota == 0) return tokens;
    end = std::max(first, std::min(end, span.length / block * block));
    const int64_t whole_from = std::min(end, (first + block - 1) / block * block);
    const int64_t whole_to = std::max(whole_from, end / block * block);
    return tokens - pins_among(whole_from - first) - (whole_to - whole_from) / block * quota -
           pins_among(end - whole_to);
  };
  return [=](int64_t first, int64_t end, bool evicted) {
    const int64_t dropped = span.dropped.value_or(0);
    if (!evicted) return static_cast<double>(unpinned(first, end));
    if (span.run_from) {
      return static_cast<double>(unpinned(first, std::min(end, *span.run_from)) +
                                 unpinned(*span.run_from + dropped, end));
    }
    const int64_t before = unpinned(first, std::min(end, span.context));
    const int64_t left =
        fewest ? std::max<int64_t>(before - dropped, 0) : std::min(before, span.context - dropped);
    return static_cast<double>(left + unpinned(span.context, end));
  };
}

}  // namespace

Holding::Holding(const Quantizer& quantizer, int64_t heads, int head_dim, const SpanSize& span,
                 double high_bits, double low_bits, UnpinnedTokens unpinned)
    : span_(span),
      window_{quantizer.keep.recent, quantizer.keep.block},
      sinks_(quantizer.keep.sinks),
      head_dim_(head_dim),
      block_(quantizer.codec.block()),
      shared_bits_(SharedBits(quantizer.codec)),
      values_(static_cast<double>(heads * head_dim * span.held())),
      high_bits_(high_bits),
      low_bits_(low_bits),
      pin_flag_(quantizer.keep.attended > 0 ? 1.0 / head_dim : 0.0),
      eviction_bits_(EvictionBits(quantizer.codec, head_dim, span)),
      unpinned_(std::move(unpinned)) {
  // Apart from eviction, the cache shrinks only when a block of recent tokens drops to low
  // precision, or when permanently high-precision tokens leave the model's sliding window.
  const Keep& keep = quantizer.keep;
  int64_t tokens = keep.block - 1;
  if (span.held() < span.length) tokens += keep.attended > 0 ? span.window : keep.sinks;
  most_fall_ = std::abs(high_bits - low_bits) * static_cast<double>(tokens) /
               static_cast<double>(span.held());
  if (span.held() < span.length)
    most_fall_ += shared_bits_ * static_cast<double>(block_) / static_cast<double>(span.held());
  if (span.rolling) {
    most_fall_ += std::max(high_bits, low_bits) * static_cast<double>(span.rolling->every) /
                  static_cast<double>(span.held());
  }
}

// Returns the size in bits per value at the position `query`, under repeated eviction. The sinks
// and the window are counted in full, since a cache must have room for them even if eviction may
// drop some. Each token read before the last eviction also has a one-bit flag that says whether it
// was kept. Half of that bit is counted for the keys and half for the values.
double Holding::RollingAt(int64_t query, const RollingEviction& rolling) const {
  const int64_t seen = query / rolling.every * rolling.every;
  const int64_t held = rolling.Kept(seen) + query + 1 - seen;
  const int64_t high =
      std::min(held, query + 1 - std::max<int64_t>(window_.First(query) - sinks_, 0));
  return (static_cast<double>(high) * std::max(high_bits_, low_bits_) +
          static_cast<double>(held - high) * low_bits_ +
          static_cast<double>(seen) / (2 * head_dim_)) /
         static_cast<double>(span_.held());
}

double Holding::At(int64_t query) const {
  if (span_.rolling) return RollingAt(query, *span_.rolling);
  const auto tokens = static_cast<double>(span_.held());
  const int64_t first = std::max<int64_t>(query + 1 - span_.held(), 0);
  const bool evicted = span_.dropped && query >= span_.context;
  const int64_t dropped = evicted ? span_.dropped.value_or(0) : 0;
  const double held = static_cast<double>(query + 1 - first - dropped) / tokens;
  const double low = unpinned_(first, std::max(window_.First(query), first), evicted) / tokens;
  return (held - low) * high_bits_ + low * low_bits_ + held * pin_flag_ +
         (evicted ? eviction_bits_ : 0) +
         UnpaidBits(first, window_.First(query), evicted && !span_.run_from) / tokens;
}

// A block of tokens shares scales, which must be stored in full while any of its tokens uses them.
// At() counts only the fraction of those scales that falls to the low-precision tokens still held.
// This returns the bits of the remaining fraction, which falls to tokens that are at high
// precision, evicted or outside the model's sliding window.
double Holding::UnpaidBits(int64_t first, int64_t end, bool evicted) const {
  const int64_t from = std::max(first, sinks_);
  if (block_ == 1 || from >= end) return 0;
  return shared_bits_ *
         (static_cast<double>(end - from + from % block_) - unpinned_(first, end, evicted));
}

double Holding::Bits() const {
  return Peak({this, 1}, std::max<int64_t>(span_.context - (span_.dropped ? 0 : 1), 0));
}

// The size mostly grows with position, but an eviction can make it drop at the context's end. So
// this scans the scored tokens and the context separately, each from its end backwards. A scan
// stops when none of its remaining positions could exceed the peak found so far.
double Holding::Peak(std::span<const Holding> parts, int64_t first) {
  const double most_fall = Mean(parts, &Holding::most_fall_);
  const SpanSize& span = parts.front().span_;
  const int64_t middle = std::clamp(span.context, first, span.length);
  double peak = 0;
  for (const auto& [begin, end] : {std::pair(middle, span.length), std::pair(first, middle)}) {
    for (int64_t query = end - 1; query >= begin; --query) {
      const double bits = Mean(parts, [&](const Holding& part) { return part.At(query); });
      peak = std::max(peak, bits);
      if (bits + most_fall <= peak) break;
    }
  }
  return peak;
}

Holding ExpectedHolding(const Quantizer& quantizer, int head_dim, const SpanSize& span,
                        int64_t heads, Assume assume) {
  const double high = CodecBits(quantizer.keep.high, head_dim);
  const double low = CodecBits(quantizer.codec, head_dim);
  UnpinnedTokens unpinned =
      assume == Assume::kWorstCase
          ? WorstCase(quantizer.keep, span, /*fewest=*/high + SharedBits(quantizer.codec) >= low)
          : EvenlySpread(quantizer.keep, span);
  return {quantizer, heads, head_dim, span, high, low, std::move(unpinned)};
}

}  // namespace kvlab
