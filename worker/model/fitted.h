#pragma once

#include <vector>

namespace kvlab {

// What a codec needs in one layer besides the data, on the host. A part that it lacks is empty.
struct FittedCodec {
  std::vector<float> dictionary;  // [2^dictionary_bits]
  std::vector<float> basis;       // [kv_heads, head_dim, head_dim], with directions in rows.
  std::vector<float> centroids;   // [kv_heads, groups, head_dim]
  std::vector<float> gain;        // [1]
};

struct FittedQuantizer {
  FittedCodec low;
  FittedCodec high;
};

}  // namespace kvlab
