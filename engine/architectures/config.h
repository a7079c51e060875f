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

namespace kvlab {

// RoPE rotates channels i and i + frequencies.size() as a pair, by the angle position *
// frequencies[i], which is computed in fp32.
struct RopeSpec {
  std::vector<float> frequencies;
  float gain = 1;  // Multiplies the rotated channels of queries and keys.
  // LongRoPE uses these frequencies instead in a span of more than `long_from` tokens.
  std::vector<float> long_frequencies;
  int64_t long_from = 0;
};

// A checkpoint's scales for an FP8 cache, by which a layer's keys and values are divided before
// they are rounded. Each is [kv_heads], or empty if the checkpoint has none.
struct CacheScales {
  std::vector<float> keys;
  std::vector<float> values;
  std::string fault;  // The reason that the scales are unusable, or empty if they are usable.
};

// Multi-head latent attention (DeepSeek-AI, 2024) caches two vectors for each token: a RoPE key and
// a latent. A head's key is that RoPE key joined to a projection of the latent, and its value is
// another projection of the latent.
struct LatentSpec {
  int rank = 0;        // The size of a latent.
  int query_rank = 0;  // Queries are projected through this many channels, or directly if it is 0.
  int rope_dim = 0;
  int plain_dim = 0;  // The size of the part of a head's key that comes from the latent.
  int value_dim = 0;
  bool interleaved = false;  // The weights put the two channels of each RoPE pair side by side.
};

struct AttentionSpec {
  int heads = 0;  // A multiple of kv_heads.
  int kv_heads = 0;
  int head_dim = 0;
  RopeSpec rope;
  bool qk_norm = false;
  bool gate = false;  // For each head, q_proj gives a query and then an output gate.
  bool qkv_bias = false;
  bool output_bias = false;
  bool fused = false;  // Q, K and V are stored as one matrix, qkv_proj.
  int64_t window = 0;  // The sliding window, counting the query's own token. 0 means none.
  // A factor on attention scores, on top of the usual 1 / sqrt(head_dim). It has an effect only
  // with `latent`, or with `qk_norm`, into whose weights it is folded.
  float query_scale = 1;
  // Queries are scaled by 1 + growth * ln(1 + floor(position / growth_step)).
  float growth = 0;
  int64_t growth_step = 1;
  bool sinks = false;             // Each query head's softmax has an extra, learned logit.
  bool value_norm = false;        // Values go through an RMSNorm that has no weight.
  bool values_from_keys = false;  // There is no v_proj: the values come from k_proj too.
  std::optional<int> kv_source;   // If set, the layer whose cache this one reads.
  bool shares_kv = false;         // A later layer reads this one's cache.
  CacheScales cache_scales;
  // If this is set, there is one KV head, and `head_dim` is the size of a RoPE key plus a latent.
  std::optional<LatentSpec> latent;

  // Returns the number of channels in one head's cached key or value. With latent attention, the
  // cached key is the RoPE key and the cached value is the latent.
  int width(Side side) const {
    if (!latent) return head_dim;
    return side == Side::kKeys ? latent->rope_dim : latent->rank;
  }
  // Returns the number of inputs of the output projection.
  int64_t output_width() const { return int64_t{heads} * (latent ? latent->value_dim : head_dim); }
};

struct DeltaNetSpec {
  int key_heads = 0;
  int value_heads = 0;  // A multiple of key_heads.
  int key_dim = 0;
  int value_dim = 0;
  int conv_taps = 0;
  // As in Qwen3-Next, the projections are stored as in_proj_qkvz and in_proj_ba, in which all the
  // outputs that belong to one key head are together.
  bool grouped = false;
};

struct MlpSpec {
  int width = 0;
  bool bias = false;
  bool fused = false;  // The gate and up projections are stored as one gate_up_proj.
};

// DeepSeek-V3's router, which scores each expert by the sigmoid of its logit. The experts are
// divided into `groups` of equal size. For each token, the router first picks the best
// `chosen_groups` of those, and then picks experts only from them.
struct SigmoidRouting {
  int groups = 1;
  int chosen_groups = 1;
  bool normalizes = true;  // Whether the chosen scores are divided by their sum.
  float factor = 1;        // Multiplies the chosen experts' weights.
};

struct ExpertsSpec {
  int count = 0;
  int chosen = 0;  // How many experts the router picks for each token.
  int width = 0;
  // Whether the router's softmax is over just the chosen experts, instead of over all of them.
  bool over_chosen = true;
  int shared_width = 0;  // The width of a shared expert, which every token uses, or 0.
  std::string router = "mlp.gate";
  std::string module = "mlp.experts";
  bool bias = false;
  bool interleaved = false;  // Stored as [inputs, outputs], with gate and up columns alternating.
  std::string shared_module = "mlp.shared_expert";
  bool shared_gate = true;  // Whether a learned gate scales the shared expert's output.
  std::optional<SigmoidRouting> sigmoid;  // If set, it takes the place of the router's softmax.
};

struct LayerSpec {
  std::variant<AttentionSpec, DeltaNetSpec> mixer;
  MlpSpec feed_forward;  // Its width is 0 if the layer has only experts.
  std::optional<ExpertsSpec> experts;

  const AttentionSpec* attention() const { return std::get_if<AttentionSpec>(&mixer); }
  bool reuses_kv() const { return attention() != nullptr && attention()->kv_source; }
  bool has_cache() const { return attention() != nullptr && !reuses_kv(); }
};

struct ModelConfig {
  std::string family;  // config.json's `model_type`, without any "_text" at its end.
  int64_t vocab = 0;
  int64_t max_positions = 0;
  int hidden = 0;
  std::vector<LayerSpec> layers;  // At least one has a KV cache.
  // The files may have this many more layers, for multi-token prediction. They are not run.
  int prediction_layers = 0;
  float norm_epsilon = 0;
  bool norm_adds_one = false;  // RMSNorm multiplies by 1 + w, except inside DeltaNet.
  bool output_norms = false;   // The outputs of attention and of the MLP are normalized too.
  Activation activation = Activation::kSilu;
  float embedding_scale = 1;
  // The width and the vocabulary of Gemma 4's per-layer embeddings. A width of 0 means none.
  int layer_input_width = 0;
  int64_t layer_input_vocab = 0;
  bool layer_scalars = false;  // Each layer ends by scaling the residual stream.
  float logit_cap = 0;         // The soft cap on the final logits, or 0 for none.
  bool tied_head = false;
  bool needs_bos = false;             // The model predicts badly unless a text starts with BOS.
  std::optional<int32_t> bos_id;      // config.json's bos_token_id. It is set only if `needs_bos`.
  int64_t declared_weight_bytes = 2;  // The size of one weight, going by config.json's dtype.
  std::string quant_method;  // How the stored weights are quantized, such as "fp8", or empty.
  // Spans longer than this need dual chunk attention, which kvlab lacks. 0 means no such limit.
  int64_t dual_chunk_from = 0;
  std::vector<std::string> warnings;

  int layer_count() const { return static_cast<int>(layers.size()); }
  const AttentionSpec& attention(int layer) const { return *layers.at(layer).attention(); }
};

inline CacheShape CacheOf(const ModelConfig& config, int layer) {
  const AttentionSpec& spec = config.attention(layer);
  return {layer,       spec.kv_heads,          spec.width(Side::kKeys), spec.width(Side::kValues),
          spec.window, spec.latent.has_value()};
}
CacheShapes CachesOf(const ModelConfig& config);
inline std::vector<int> CacheLayers(const ModelConfig& config) {
  return LayersOf(CachesOf(config));
}

// Parses the text of config.json. It fails, naming the key, on any setting that the engine would
// run wrongly. It adds a warning for keys that it neither uses nor knows to be harmless.
ModelConfig ParseModelConfig(std::string_view json, const RopeScaling& rope = {});

}  // namespace kvlab
