#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "common/quantizer/quantizer.h"

namespace kvlab {

// Directions [begin, end) of a head vector, which share a scale.
struct GroupExtent {
  int begin = 0;
  int end = 0;
  int bits = 0;
};

// How a codec on the token axis cuts a vector.
std::vector<GroupExtent> GroupLayout(const Codec& codec, int head_dim);

// Codes, side bits and outliers of one copy, per value.
double CodecBits(const Codec& codec, int head_dim);

// Bits are the most that a cache holds at any query from `context - 1` to `length - 1`, over the
// values of `length` tokens, or of `window` tokens if a layer holds no more.
struct SpanSize {
  int64_t context = 0;
  int64_t length = 0;
  int64_t window = 0;
  // The context tokens that eviction drops from a KV head. The peak is then from query `context`
  // on, and each side pays half of a bit for each context token.
  std::optional<int64_t> dropped;
  bool dropped_in_a_run = false;  // They are all neighbours.

  auto operator<=>(const SpanSize&) const = default;
};

// Bits per value, from those of the two copies. `unpinned(edge)` is how many of the tokens before
// `edge` are neither pinned nor dropped, as a mean over the KV heads.
double PeakBits(const Keep& keep, int head_dim, const SpanSize& span, double high_bits,
                double low_bits, const std::function<double(int64_t edge)>& unpinned);

// What dropped tokens still cost, per value of the span: the scales and outliers that they shared
// with their blocks. Only a run of them is sure to empty whole blocks.
double StrandedBits(const Codec& codec, const SpanSize& span);

// PeakBits() and StrandedBits() before the span has run. Exact unless tokens pinned by attention
// can also be sinks or in the window, or dropped ones can: it takes them to be spread evenly. A
// `match_bits` must be resolved first.
double ExpectedBits(const Quantizer& quantizer, int head_dim, const SpanSize& span);

// floor(share * count + 0.5), the rounding of every share in an experiment file.
int64_t ShareOf(double share, int64_t count);

}  // namespace kvlab
