#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace kvlab {

// What a script made of one side of a layer's cache.
struct ScriptedCopy {
  std::shared_ptr<const float> decoded;  // [kv_heads, span, head_dim], on the host.
  double bits = 0;
};

// Runs a script on the array, shaped as `decoded` is, that its argument writes.
using RunScript = std::function<ScriptedCopy(const std::function<void(std::span<float>)>&)>;

// What a codec needs in one layer besides the data, on the host. A part that it lacks is empty.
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
