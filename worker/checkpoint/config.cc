#include "worker/checkpoint/config.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "worker/checkpoint/config_keys.h"
#include "worker/checkpoint/json_fields.h"
#include "worker/checkpoint/rope.h"

namespace kvlab {
namespace {

// Far above any published model, and low enough that a projection's width fits an int.
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxHeads = 1 << 10;
constexpr int kMaxHeadDim = 1 << 12;
constexpr int kMaxLayers = 1 << 10;
constexpr int kMaxConvTaps = 64;
constexpr int64_t kMaxVocab = 1 << 24;

// What transformers takes for an absent key. A 0 stands for a value derived from the others.
struct Architecture {
  std::string_view name;
  int vocab;
  int intermediate;
  int heads;
  int kv_heads;
  int head_dim;
  int max_positions;
};

constexpr std::array<Architecture, 4> kArchitectures = {{
    {"qwen3_5", 248320, 12288, 16, 4, 256, 32768},
    {"qwen3", 151936, 22016, 32, 32, 128, 32768},
    {"qwen2", 151936, 22016, 32, 32, 0, 32768},
    {"llama", 32000, 11008, 32, 0, 0, 2048},
}};

int Size(const JsonField& field, int most, int fallback) {
  return static_cast<int>(field.Integer(1, most, fallback));
}

const Architecture& FindArchitecture(const JsonField& model_type) {
  std::string name = model_type.Text();
  if (name == "qwen3_5_text") name = "qwen3_5";
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
  }
  model_type.Reject("the supported architectures are qwen3_5, qwen3, qwen2 and llama");
}

void RefuseOtherVariants(const JsonField& config) {
  const JsonField quantization = config["quantization_config"];
  if (quantization.given()) {
    Refuse(
        "config.json has a quantization_config (method {}): the checkpoint is already quantized; "
        "use the original one, with weights = \"nf4\" if you want 4 bits",
        Quoted(quantization["quant_method"].Text("unnamed")));
  }
  if (!config["is_causal"].Flag(true)) config["is_causal"].Reject("only causal attention can run");
  if (config["use_bidirectional_attention"].Flag(false)) {
    config["use_bidirectional_attention"].Reject("only causal attention can run");
  }
  const std::string activation = config["hidden_act"].Text("silu");
  if (activation != "silu" && activation != "swish") {
    config["hidden_act"].Reject("the only supported activation is silu");
  }
  if (config["per_layer_config"].given()) {
    config["per_layer_config"].Reject("layers with settings of their own are not supported");
  }
}

std::vector<Mixer> ListedLayers(const JsonField& types, int count, bool hybrid) {
  std::vector<Mixer> layers;
  for (const JsonField& type : types.Items()) {
    const std::string name = type.Text();
    if (name == "full_attention") {
      layers.push_back(Mixer::kAttention);
    } else if (name == "linear_attention" && hybrid) {
      layers.push_back(Mixer::kDeltaNet);
    } else {
      type.Reject(name == "sliding_attention" ? "sliding-window attention is not supported"
                                              : "this kind of layer is not supported");
    }
  }
  if (std::ssize(layers) != count) {
    Refuse("config.json: layer_types lists {} layers, but num_hidden_layers is {}", layers.size(),
           count);
  }
  return layers;
}

// Qwen2.5 and Qwen3 name a window that only `use_sliding_window` turns on.
void RefuseSlidingWindow(const JsonField& text, int layers) {
  const JsonField window = text["sliding_window"];
  if (text["use_sliding_window"].Flag(false) && (window.given() || !window.written()) &&
      text["max_window_layers"].Integer(0, kMaxLayers, 28) < layers) {
    text["use_sliding_window"].Reject("sliding-window attention is not supported");
  }
}

std::vector<Mixer> ReadLayers(const JsonField& text, bool hybrid) {
  const int count = Size(text["num_hidden_layers"], kMaxLayers, 32);
  if (text["layer_types"].given()) return ListedLayers(text["layer_types"], count, hybrid);
  RefuseSlidingWindow(text, count);
  const int interval = hybrid ? Size(text["full_attention_interval"], kMaxLayers, 4) : 1;
  std::vector<Mixer> layers(count, Mixer::kDeltaNet);
  for (int i = interval - 1; i < count; i += interval) layers[i] = Mixer::kAttention;
  return layers;
}

void ReadAttention(const JsonField& text, const Architecture& defaults, ModelConfig& config) {
  config.heads = Size(text["num_attention_heads"], kMaxHeads, defaults.heads);
  const JsonField kv_heads = text["num_key_value_heads"];
  const bool own_default = defaults.kv_heads > 0 && !kv_heads.written();
  config.kv_heads = Size(kv_heads, kMaxHeads, own_default ? defaults.kv_heads : config.heads);
  if (config.heads % config.kv_heads != 0) {
    Refuse("config.json: num_attention_heads ({}) is not a multiple of num_key_value_heads ({})",
           config.heads, config.kv_heads);
  }
  config.head_dim = Size(text["head_dim"], kMaxHeadDim,
                         defaults.head_dim > 0 ? defaults.head_dim : config.hidden / config.heads);
  if (config.head_dim < 2 || config.head_dim > kMaxHeadDim) {
    Refuse("config.json: heads have size {}; expected 2 to {}", config.head_dim, kMaxHeadDim);
  }
  const bool qwen2 = defaults.name == "qwen2";
  config.output_bias = !qwen2 && text["attention_bias"].Flag(false);
  config.qkv_bias = qwen2 || config.output_bias;
  config.qk_norm = defaults.name.starts_with("qwen3");
}

DeltaNetConfig ReadDeltaNet(const JsonField& text) {
  const DeltaNetConfig config{.key_heads = Size(text["linear_num_key_heads"], kMaxHeads, 16),
                              .value_heads = Size(text["linear_num_value_heads"], kMaxHeads, 32),
                              .key_dim = Size(text["linear_key_head_dim"], kMaxHeadDim, 128),
                              .value_dim = Size(text["linear_value_head_dim"], kMaxHeadDim, 128),
                              .conv_taps = Size(text["linear_conv_kernel_dim"], kMaxConvTaps, 4)};
  if (config.value_heads % config.key_heads != 0) {
    Refuse(
        "config.json: linear_num_value_heads ({}) is not a multiple of linear_num_key_heads ({})",
        config.value_heads, config.key_heads);
  }
  return config;
}

// transformers reads RoPE's settings only inside text_config, and vLLM also beside it.
void RefuseRopeBesideTextConfig(const JsonField& root, const JsonField& text) {
  for (const char* key : {"rope_scaling", "rope_parameters", "rope_theta"}) {
    if (!root[key].given() || root[key].SameAs(text[key])) continue;
    if (root[key].SameAs(text["rope_parameters"]) || root[key].SameAs(text["rope_parameters"][key]))
      continue;
    root[key].Reject("move it into text_config.rope_parameters, or remove it and give --rope");
  }
}

// Within its first chunk and its trained positions, that attention is the plain one.
void ReadDualChunk(const JsonField& dual, ModelConfig& config) {
  if (!dual.given()) return;
  const int64_t chunk = dual["chunk_size"].Integer(1, kMaxPositions);
  const int64_t plain = chunk - dual["local_size"].Integer(0, chunk - 1, 0);
  config.dual_chunk_from = std::min(
      plain, dual["original_max_position_embeddings"].Integer(1, kMaxPositions, kMaxPositions));
  config.warnings.push_back(fmt::format(
      "config.json has a dual_chunk_attention_config; kvlab runs plain attention, which is the "
      "same up to {} tokens, and refuses longer spans",
      config.dual_chunk_from));
}

}  // namespace

ModelConfig ParseModelConfig(std::string_view json, const RopeScaling& rope) {
  const JsonFile file(json, "config.json");
  const JsonField root = file.root();
  const Architecture& defaults = FindArchitecture(root["model_type"]);
  const bool hybrid = defaults.name == "qwen3_5";
  const JsonField text = hybrid ? root["text_config"].Or(root) : root;
  RefuseOtherVariants(root);
  RefuseOtherVariants(text);

  ModelConfig config;
  config.architecture = defaults.name;
  config.vocab = text["vocab_size"].Integer(1, kMaxVocab, defaults.vocab);
  config.max_positions =
      text["max_position_embeddings"].Integer(1, kMaxPositions, defaults.max_positions);
  config.hidden = Size(text["hidden_size"], kMaxWidth, 4096);
  config.intermediate = Size(text["intermediate_size"], kMaxWidth, defaults.intermediate);
  config.layers = ReadLayers(text, hybrid);
  if (std::ranges::count(config.layers, Mixer::kAttention) == 0) {
    Refuse("config.json: no layer is full_attention, so the model has no KV cache to quantize");
  }
  ReadAttention(text, defaults, config);
  if (root.path() != text.path()) RefuseRopeBesideTextConfig(root, text);
  ReadRope(text, rope, config);
  ReadDualChunk(text["dual_chunk_attention_config"].Or(root["dual_chunk_attention_config"]),
                config);
  config.mlp_bias = defaults.name == "llama" && text["mlp_bias"].Flag(false);
  config.norm_epsilon = static_cast<float>(text["rms_norm_eps"].Number(0, 1, 1e-6));
  config.tied_head = text["tie_word_embeddings"].Or(root["tie_word_embeddings"]).Flag(false);
  if (hybrid) {
    if (!text["attn_output_gate"].Flag(true)) {
      text["attn_output_gate"].Reject("Qwen3.5 is supported only with its attention gate");
    }
    config.attention_gate = true;
    config.norm_adds_one = true;
    config.delta_net = ReadDeltaNet(text);
  }
  WarnOfUnreadKeys(root, text, config);
  return config;
}

}  // namespace kvlab
