#include <charconv>
#include <cmath>

#include "engine/architectures/config_reader.h"

namespace kvlab {
namespace {

void BeginGemma(ConfigReader& config, ConfigDefaults defaults) {
  defaults.hidden = 2304;
  defaults.intermediate = 9216;
  defaults.heads = 8;
  defaults.kv_heads = 4;
  defaults.head_dim = 256;
  defaults.activation = Activation::kGelu;
  defaults.tied = defaults.nests = true;
  config.Begin(defaults);
  config.Harmless(
      "vision_config audio_config mm_tokens_per_image vision_soft_tokens_per_image hidden_act");
  ModelConfig& model = config.model;
  model.output_norms = model.needs_bos = true;
  if (const JsonField bos = config["bos_token_id"].Or(config.root()["bos_token_id"]); bos.given())
    model.bos_id = static_cast<int32_t>(bos.Integer(0, model.vocab - 1));
  model.embedding_scale = static_cast<float>(std::sqrt(model.hidden));
  model.logit_cap = static_cast<float>(config["final_logit_softcapping"].Number(1e-3, 1e6, 0));
}

// Completes `heads`, which holds only head counts and sizes, for a Gemma layer whose `type` is full
// or sliding attention. `scale` multiplies the attention scores in place of 1 / sqrt(head_dim).
AttentionSpec GemmaAttention(ConfigReader& config, AttentionSpec heads, const std::string& type,
                             int64_t window, double scale) {
  const bool full = type == kFull;
  const JsonField parameters = config.RopeParameters();
  for (const char* key : {"rope_type", "rope_theta"}) {
    if (parameters[key].given()) parameters.Reject("Gemma needs these for each type of layer");
  }
  heads.rope = config.Rope(
      heads.head_dim,
      {parameters[type], full ? "rope_theta" : "rope_local_base_freq", full ? 1e6 : 1e4, full});
  heads.window = full ? 0 : window;
  heads.qk_norm = true;
  heads.qkv_bias = heads.output_bias = config["attention_bias"].Flag(false);
  heads.query_scale = static_cast<float>(scale * std::sqrt(heads.head_dim));
  return heads;
}

// transformers saves the head sizes of full-attention layers in `per_layer_config`. Published files
// have `global_head_dim` and `num_global_key_value_heads` instead.
AttentionSpec Gemma4Heads(const ConfigReader& config, const std::vector<std::string>& types,
                          const std::string& type) {
  const JsonField saved = config["per_layer_config"];
  const int dim = config.Size("global_head_dim", kMaxHeadDim, 512);
  const int kv_heads = config.Size("num_global_key_value_heads", kMaxHeads, 0);
  if (!saved.written()) {
    if (type != kFull) return config.AttentionHeads();
    return config.AttentionHeads(dim, config["attention_k_eq_v"].Flag(false) ? kv_heads : 0);
  }
  std::vector<std::pair<int, int>> own(types.size());
  for (const auto& [key, settings] : saved.Members()) {
    int layer = -1;
    if (std::from_chars(key.begin(), key.end(), layer).ptr != key.end() || layer < 0 ||
        layer >= std::ssize(types))
      settings.Reject("there is no such layer");
    own[layer] = {settings["head_dim"].Integer(1, kMaxHeadDim, 0),
                  settings["num_key_value_heads"].Integer(1, kMaxHeads, 0)};
    for (const auto& [name, value] : settings.Unread())
      value.Reject("only head_dim and num_key_value_heads can be set for one layer");
  }
  std::optional<std::pair<int, int>> shared;
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i] != type) continue;
    if (shared.value_or(own[i]) != own[i])
      saved.Reject("layers of one type must have the same heads");
    shared = own[i];
  }
  return shared ? config.AttentionHeads(shared->first, shared->second) : config.AttentionHeads();
}

// Makes the last `num_kv_shared_layers` layers reuse caches. Each reads the cache of the nearest
// earlier layer that has one and is of the same type (sliding or full).
void ShareCaches(ConfigReader& config, const std::vector<std::string>& types) {
  const JsonField shared = config["num_kv_shared_layers"];
  const int count = config.model.layer_count();
  const int first = count - static_cast<int>(shared.Integer(0, count - 1, 0));
  const bool doubled = config["use_double_wide_mlp"].Flag(false);
  std::vector<LayerSpec>& layers = config.model.layers;
  for (int i = first; i < count; ++i) {
    int source = first - 1;
    while (source >= 0 && types[source] != types[i]) --source;
    if (source < 0) shared.Reject(fmt::format("no earlier layer has a cache for layer {}", i));
    std::get<AttentionSpec>(layers[source].mixer).shares_kv = true;
    std::get<AttentionSpec>(layers[i].mixer).kv_source = source;
    if (doubled) layers[i].feed_forward.width *= 2;
  }
}

void ReadGemma4With(ConfigReader& config, int max_positions, int window, int layer_input_width) {
  BeginGemma(
      config,
      {.vocab = 262144,
       .layers = 30,
       .max_positions = max_positions,
       .rope =
           R"({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}})"});
  if (config["rope_scaling"].given())
    config["rope_scaling"].Reject("Gemma 4 has its scaling in rope_parameters");
  ModelConfig& model = config.model;
  model.layer_scalars = true;
  model.layer_input_width = static_cast<int>(
      config["hidden_size_per_layer_input"].Integer(0, kMaxHeadDim, layer_input_width));
  model.layer_input_vocab = config.Size("vocab_size_per_layer_input", 1 << 24, 262144);
  config.Harmless("num_experts top_k_experts moe_intermediate_size");
  std::optional<ExpertsSpec> experts;
  if (config["enable_moe_block"].Flag(false)) {
    experts = config.Experts({.router = "router.proj", .module = "experts"}, "top_k_experts");
  }
  std::vector<std::string> types = config.LayerTypes({kFull, kSliding}, 6);
  types.back() = kFull;  // transformers always gives the last layer full attention.
  const auto read = [&](const char* type) {
    AttentionSpec spec =
        GemmaAttention(config, Gemma4Heads(config, types, type), type, config.Window(window), 1);
    spec.value_norm = true;
    return LayerSpec{spec, config.Mlp(), experts};
  };
  const LayerSpec sliding = read(kSliding);
  LayerSpec full = read(kFull);
  std::get<AttentionSpec>(full.mixer).values_from_keys = config["attention_k_eq_v"].Flag(false);
  for (const std::string& type : types) model.layers.push_back(type == kFull ? full : sliding);
  ShareCaches(config, types);
}

}  // namespace

void ReadGemma3(ConfigReader& config) {
  BeginGemma(config, {.vocab = 262208, .layers = 26, .max_positions = 131072});
  config.model.norm_adds_one = true;
  // These soft caps are ambiguous, because transformers ignores them and other programs apply them.
  if (config["attn_logit_softcapping"].given())
    config["attn_logit_softcapping"].Reject("a cap on attention's scores is not supported");
  if (config.nested() && config.model.logit_cap > 0)
    config["final_logit_softcapping"].Reject("it is supported only for gemma3_text");
  if (const JsonField added = config["rope_scaling"];
      !added.Members().empty() && !added["rope_type"].given()) {
    added.Reject("give its rope_type; without one, transformers keeps Gemma 3's default type");
  }
  const double scale = 1 / std::sqrt(config["query_pre_attn_scalar"].Number(1e-3, 1e9, 256));
  const auto read = [&](const char* type) {
    return LayerSpec{
        GemmaAttention(config, config.AttentionHeads(), type, config.Window(4096), scale),
        config.Mlp()};
  };
  const LayerSpec sliding = read(kSliding);
  const LayerSpec full = read(kFull);
  const int period = config.Size("sliding_window_pattern", kMaxLayers, 6);
  for (const std::string& type : config.LayerTypes({kFull, kSliding}, period)) {
    config.model.layers.push_back(type == kFull ? full : sliding);
  }
}

void ReadGemma4(ConfigReader& config) { ReadGemma4With(config, 131072, 512, 256); }
void ReadGemma4Unified(ConfigReader& config) { ReadGemma4With(config, 262144, 1024, 0); }

}  // namespace kvlab
