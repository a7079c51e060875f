#pragma once

#include <cstdint>
#include <vector>

#include "common/quantizer.h"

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

// Bits per value when the last query sees `high_share` of the tokens as their high copy.
double QuantizerBits(const Quantizer& quantizer, int head_dim, double high_share);

// The same where the copies' bits are not their codecs' to give, as with scripts.
double MixedBits(const Keep& keep, int head_dim, double high_share, double high_bits,
                 double low_bits);

// Bits per value on a span of `length` tokens, before it has run. Exact unless tokens pinned by
// attention can also be sinks or in the window: it takes them to be spread evenly over the span.
// A `match_bits` must be resolved first.
double ExpectedBits(const Quantizer& quantizer, int head_dim, int64_t length);

// floor(share * count + 0.5), the rounding of every share in an experiment file.
int64_t ShareOf(double share, int64_t count);

}  // namespace kvlab
