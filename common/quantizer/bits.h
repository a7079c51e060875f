#pragma once

#include <cstdint>
#include <vector>

#include "common/quantizer/quantizer.h"

namespace kvlab {

inline constexpr int kUnquantizedBits = 16;

// The channels [begin, end) of a head vector, which share a scale.
struct GroupExtent {
  int begin = 0;
  int end = 0;
  int bits = 0;
};

// The groups into which a codec on the token axis divides a vector.
std::vector<GroupExtent> GroupLayout(const Codec& codec, int head_dim);

// The bits per value of a vector under `codec`, with its scales and outliers.
double CodecBits(const Codec& codec, int head_dim);

// What one group costs: its codes, its scales and its outliers.
double GroupBits(const Codec& codec, int size, int bits);

// floor(share * count + 0.5), the rounding of every share in an experiment file.
int64_t ShareOf(double share, int64_t count);

}  // namespace kvlab
