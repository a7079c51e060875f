#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace kvlab {

// Writes one part of a cache to the host, as [kv_heads, tokens, width].
using PartSource = std::function<void(std::span<float>)>;

// A part as a quantizer script returned it.
struct ScriptedCopy {
  std::shared_ptr<const float> decoded;  // [kv_heads, tokens, width], on the host.
  double bits = 0;
};

// Runs a quantizer script on the part `x`. The script may also read the same tokens' exact keys.
using RunScript = std::function<ScriptedCopy(const PartSource& x, const PartSource& keys)>;
// Runs an eviction script on the context, and returns its scores, [kv_heads, context].
using ScoreByScript =
    std::function<std::vector<double>(const PartSource& keys, const PartSource& values)>;

// The tables that a codec needs in one layer, on the host. Those that it does not need are empty.
struct FittedCodec {
  std::vector<float> dictionary;  // [2^dictionary_bits]
  std::vector<float> basis;       // [kv_heads, head_dim, head_dim], with directions in rows.
  std::vector<float> centroids;   // [kv_heads, groups, head_dim]
  std::vector<float> gain;        // [1]
  std::vector<float> levels;      // [2^bits], ascending.
  std::vector<float> scales;      // [kv_heads], from the checkpoint.
  RunScript script;
};

struct FittedQuantizer {
  FittedCodec low;
  FittedCodec high;
};

}  // namespace kvlab
