#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"

// A model as a list of layers. Nothing past this point knows an architecture by name.
namespace kvlab {

// RoPE turns direction i with i + size() by position * frequencies[i], an fp32 product.
struct RopeSpec {
  std::vector<float> frequencies;
  float gain = 1;  // Multiplies the directions that it turns, of queries and of keys.
};

struct AttentionSpec {
  int heads = 0;  // A multiple of kv_heads.
  int kv_heads = 0;
  int head_dim = 0;
  RopeSpec rope;
  bool qk_norm = false;
  bool gate = false;  // A head's q_proj outputs are its query, then its gate.
  bool qkv_bias = false;
  bool output_bias = false;
};

struct DeltaNetSpec {
  int key_heads = 0;
  int value_heads = 0;  // A multiple of key_heads.
  int key_dim = 0;
  int value_dim = 0;
  int conv_taps = 0;
};

struct MlpSpec {
  int width = 0;
  bool bias = false;
};

// Each part is run by a block of engine/blocks/.
struct LayerSpec {
  std::variant<AttentionSpec, DeltaNetSpec> mixer;
  MlpSpec feed_forward;

  const AttentionSpec* attention() const { return std::get_if<AttentionSpec>(&mixer); }
};

struct ModelConfig {
  int64_t vocab = 0;
  int64_t max_positions = 0;
  int hidden = 0;
  std::vector<LayerSpec> layers;  // At least one attends.
  float norm_epsilon = 0;
  bool norm_adds_one = false;  // RMSNorm multiplies by 1 + w, except inside DeltaNet.
  bool tied_head = false;
  // Past so many positions the model is meant to run with dual chunk attention. 0: it has none.
  int64_t dual_chunk_from = 0;
  std::vector<std::string> warnings;

  int layer_count() const { return static_cast<int>(layers.size()); }
  const AttentionSpec& attention(int layer) const { return *layers.at(layer).attention(); }
};

CacheShapes CachesOf(const ModelConfig& config);
inline std::vector<int> CacheLayers(const ModelConfig& config) {
  return LayersOf(CachesOf(config));
}

// Reads the text of config.json. Refuses by name whatever the engine would run wrongly, and warns
// of each key that it neither uses nor knows to be harmless.
ModelConfig ParseModelConfig(std::string_view json, const RopeScaling& rope = {});

}  // namespace kvlab
