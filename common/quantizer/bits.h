#pragma once

#include <cstdint>
#include <vector>

#include "common/quantizer/quantizer.h"

namespace kvlab {

inline constexpr int kUnquantizedBits = 16;

// A group of channels [begin, end) in one head's vector, which share a scale.
struct GroupExtent {
  int begin = 0;
  int end = 0;
  int bits = 0;
};

// Returns the groups into which `codec` cuts one token's vector. `codec.axis` must be Axis::kToken.
std::vector<GroupExtent> GroupLayout(const Codec& codec, int head_dim);

// Returns the bits per value that `codec` stores, including scales and outliers.
double CodecBits(const Codec& codec, int head_dim);

// Returns the bytes that trellis-coded quantization stores for one vector. A layer's KV heads may
// get different numbers of bytes, and this is their mean.
int PackedBytes(const Codec& codec, int head_dim);

// Returns the bytes of the fitted matrices that one KV head needs, however many tokens it holds.
int64_t TableBytes(const Codec& codec, int head_dim);

// Returns the total bits of a group of `size` codes of `bits` each, with its scales and outliers.
double GroupBits(const Codec& codec, int size, int bits);

// Returns `share * count` rounded half up. The settings `boost` and `attended` are rounded this
// way.
int64_t ShareOf(double share, int64_t count);

}  // namespace kvlab
