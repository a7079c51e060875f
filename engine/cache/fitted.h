#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace kvlab {

// This grid takes each head's scale from the checkpoint, so its scales are not fitted.
inline constexpr std::string_view kScaledFp8Grid = "fp8_scaled";

// Copies a cache's keys or its values into a host array, [kv_heads, tokens, width].
using PartSource = std::function<void(std::span<float>)>;

// The keys or values that a Python quantizer returned, and their size in bits per value.
struct ScriptedCopy {
  std::shared_ptr<const float> decoded;  // [kv_heads, tokens, width], on the host.
  double bits = 0;
};

// Runs a Python quantizer on `x`, which supplies either the keys or the values. In both cases the
// quantizer may also read the unquantized `keys`.
using RunScript = std::function<ScriptedCopy(const PartSource& x, const PartSource& keys)>;
// Runs an eviction script on the context, and returns its scores, [kv_heads, context].
using ScoreByScript =
    std::function<std::vector<double>(const PartSource& keys, const PartSource& values)>;

// The arrays that were fitted for one quantizer in one layer, on the host. Unused ones are empty.
struct FittedCodec {
  std::vector<float> dictionary;  // [2^dictionary_bits]
  std::vector<float> basis;       // [kv_heads, head_dim, head_dim]. Each row is a basis vector.
  std::vector<float> centroids;   // [kv_heads, groups, head_dim]
  std::vector<float> gain;        // [1]
  std::vector<float> levels;      // [2^bits], ascending.
  std::vector<float> scales;      // [kv_heads], from the checkpoint.
  RunScript script;

  // The rest are for the trellis grid (docs/reference/transform.md), which subtracts the nearest of
  // a few means from a vector, and quantizes a linear transform of the remainder.
  std::vector<float> means;  // [kv_heads, means, head_dim]. For keys they are before RoPE.
  // These have the shape of `means`, and serve to find the mean nearest to a vector x. A fitted
  // matrix H defines the distance (x - m)^T H (x - m), and the chooser of the mean m is H m.
  std::vector<float> choosers;
  std::vector<float> transform;  // [kv_heads, head_dim, head_dim]. Row i gives coordinate i.
  std::vector<float> inverse;    // Row i is the vector for which coordinate i is 1 and the rest 0.
  std::vector<float> variances;  // [kv_heads, head_dim]: those of the coordinates, descending.
  std::vector<float> longest;    // [1]: the longest span, in tokens, that the fit is valid for.
  std::vector<float> rope_frequencies;  // The model's, for keys. They are empty for values.
};

struct FittedQuantizer {
  FittedCodec low;
  FittedCodec high;
};

}  // namespace kvlab
