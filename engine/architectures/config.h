#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"
#include "engine/backend/formulas.h"

// A model as a list of layers. Nothing past this point knows an architecture by name.
namespace kvlab {

// RoPE turns direction i with i + size() by position * frequencies[i], an fp32 product.
struct RopeSpec {
  std::vector<float> frequencies;
  float gain = 1;  // Multiplies the directions that it turns, of queries and of keys.
  // These take over in a span of more than `long_from` tokens, if there are any.
  std::vector<float> long_frequencies;
  int64_t long_from = 0;
};

// What a checkpoint gives an engine to divide a layer's keys and values by, before they are rounded
// to FP8. Each is [kv_heads], or empty if it gives none.
struct CacheScales {
  std::vector<float> keys;
  std::vector<float> values;
  std::string fault;  // Why they cannot be used so, if they cannot.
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
  bool fused = false;     // One qkv_proj.
  int64_t window = 0;     // A query sees so many tokens, itself included. 0: all.
  float query_scale = 1;  // Beside 1 / sqrt(head_dim). It needs `qk_norm`.
  // Queries are scaled by 1 + growth * ln(1 + floor(position / growth_step)).
  float growth = 0;
  int64_t growth_step = 1;
  bool sinks = false;             // Each query head has a score that belongs to no token.
  bool value_norm = false;        // With no weight.
  bool values_from_keys = false;  // Both start from k_proj.
  std::optional<int> reads;  // It has no cache, and reads that of this layer, which `lends` it.
  bool lends = false;
  CacheScales cache_scales;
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
  bool fused = false;  // One gate_up_proj.
};

struct ExpertsSpec {
  int count = 0;
  int chosen = 0;  // For each token.
  int width = 0;
  bool over_chosen = true;  // Whether the router's softmax is over those, or over all.
  int shared_width = 0;     // Of one more expert, which every token takes by a gate of its own.
  std::string router = "mlp.gate";
  std::string module = "mlp.experts";
  bool bias = false;
  bool interleaved = false;  // Stored as [inputs, outputs], with gate and up in turn.
};

// Each part is run by a block of engine/blocks/.
struct LayerSpec {
  std::variant<AttentionSpec, DeltaNetSpec> mixer;
  MlpSpec feed_forward;  // Of width 0 if `experts` stand alone.
  std::optional<ExpertsSpec> experts;

  const AttentionSpec* attention() const { return std::get_if<AttentionSpec>(&mixer); }
  bool borrows() const { return attention() != nullptr && attention()->reads; }
  bool has_cache() const { return attention() != nullptr && !borrows(); }
};

struct ModelConfig {
  std::string family;  // Its `model_type`, less any "_text".
  int64_t vocab = 0;
  int64_t max_positions = 0;
  int hidden = 0;
  std::vector<LayerSpec> layers;  // At least one attends.
  float norm_epsilon = 0;
  bool norm_adds_one = false;  // RMSNorm multiplies by 1 + w, except inside DeltaNet.
  bool output_norms = false;   // Each block's output has a norm too.
  Activation activation = Activation::kSilu;
  float embedding_scale = 1;
  // Each layer has embeddings of its own, of this width and for so many ids.
  int layer_input_width = 0;
  int64_t layer_input_vocab = 0;
  bool layer_scalars = false;  // Each layer ends by scaling the residual stream.
  float logit_cap = 0;         // 0: none.
  bool tied_head = false;
  bool needs_bos = false;           // Its figures mean little on a text that lacks one.
  std::optional<int32_t> bos_id;    // What config.json gives as that token, if it needs one.
  std::string quantized_as;         // The checkpoint's `quant_method`, if any.
  std::vector<int64_t> fp8_block;   // Rows and columns that share a scale, if config.json says.
  bool cache_scheme_is_fp8 = true;  // Unless config.json says that CacheScales are for another.
  // Past so many positions the model is meant to run with dual chunk attention. 0: it has none.
  int64_t dual_chunk_from = 0;
  std::vector<std::string> warnings;

  int layer_count() const { return static_cast<int>(layers.size()); }
  const AttentionSpec& attention(int layer) const { return *layers.at(layer).attention(); }
};

inline CacheShape CacheOf(const ModelConfig& config, int layer) {
  const AttentionSpec& spec = config.attention(layer);
  return {layer, spec.kv_heads, spec.head_dim, spec.head_dim, spec.window};
}
CacheShapes CachesOf(const ModelConfig& config);
inline std::vector<int> CacheLayers(const ModelConfig& config) {
  return LayersOf(CachesOf(config));
}

// Reads the text of config.json. Refuses by name whatever the engine would run wrongly, and warns
// of each key that it neither uses nor knows to be harmless.
ModelConfig ParseModelConfig(std::string_view json, const RopeScaling& rope = {});

}  // namespace kvlab
