// Translates a GGUF file's metadata into the config.json of the same model, so that the code in
// engine/architectures/ can read and check it. Settings that the metadata lacks are inferred from
// the file's tensors.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

#include "engine/architectures/config_reader.h"
#include "engine/checkpoint/gguf/gguf_model.h"

namespace kvlab {
namespace {

using Json = nlohmann::json;

// kvlab normally refuses a file with a model setting that it does not read. These keys are exempt,
// whatever their value, because wherever kvlab ignores them they have no effect on the real model's
// output. For example, RoPE's sections matter only for images.
constexpr const char* kIdleKeys[] = {"vocab_size", "rope.scaling.finetuned",
                                     "rope.dimension_sections",
                                     "rope.scaling.original_context_length"};

// If kvlab does not apply one of these keys for a file's architecture, the file may still have the
// key, but only with the value given here, which has no effect.
constexpr std::pair<const char*, double> kNeutralKeys[] = {{"attention.clamp_kqv", 0},
                                                           {"attention.max_alibi_bias", 0},
                                                           {"attention.sliding_window", 0},
                                                           {"attn_logit_softcapping", 0},
                                                           {"expert_count", 0},
                                                           {"expert_gating_func", 1},
                                                           {"expert_group_count", 0},
                                                           {"expert_group_used_count", 0},
                                                           {"expert_used_count", 0},
                                                           {"pooling_type", 0},
                                                           {"rope.scaling.attn_factor", 1},
                                                           {"rope.scaling.yarn_ext_factor", 1}};

// Builds the config.json. Begin() starts it, and each public Write method finishes it for one
// architecture.
class Translation {
 public:
  Translation(const GgufModel& model, std::string architecture)
      : model_(model), prefix_(std::move(architecture) + ".") {}

  // Writes the keys that all architectures share.
  void Begin() {
    const auto embeddings = model_.tensors.find("token_embd.weight");
    if (embeddings == model_.tensors.end() || embeddings->second.shape.size() != 2)
      Refuse("{} has no matrix token_embd.weight", model_.first.name());
    const int64_t vocab = embeddings->second.shape[0];
    if (const int64_t tokens = std::ssize(model_.first.Texts("tokenizer.ggml.tokens"));
        tokens > vocab)
      Refuse("{} has {} tokens, but embeddings for {}", model_.first.name(), tokens, vocab);
    const int64_t blocks = Key("block_count").Integer(1, kMaxLayers);
    layers_ = blocks - Key("nextn_predict_layers").Integer(0, blocks - 1, 0);
    const int64_t hidden = Size("embedding_length");
    const int64_t heads = Size("attention.head_count");
    head_dim_ = Size("attention.key_length", std::max<int64_t>(hidden / heads, 1));
    json = {{"vocab_size", vocab},
            {"num_hidden_layers", layers_},
            {"hidden_size", hidden},
            {"num_attention_heads", heads},
            {"head_dim", head_dim_},
            {"max_position_embeddings", Key("context_length").Integer(1, kMaxPositions)},
            {"rms_norm_eps", Key("attention.layer_norm_rms_epsilon").Number(0, 1)},
            {"tie_word_embeddings", !model_.tensors.contains("output.weight")},
            {"is_causal", Key("attention.causal").Flag(true)}};
  }

  void WriteLlama() {
    const bool experts = Key("expert_count").Integer(0, kMaxExperts, 0) > 0;
    WriteUniform(experts ? "mixtral" : "llama");
    if (experts) WriteExperts();
    if (experts || Window() > 0) {
      if (!experts) json["model_type"] = "mistral";
      return WriteUnusedWindow();
    }
    json["attention_bias"] = HasAttentionBias();
    json["mlp_bias"] = HasInAnyLayer("ffn_up.bias");
  }

  void WriteMistral3() {
    const double growth = Key("attention.temperature_scale").Number(0, 1e3, 0);
    WriteUniform(growth > 0 ? "ministral3" : "mistral");
    WriteUnusedWindow();
    if (growth == 0) return;
    json["rope_parameters"]["llama_4_scaling_beta"] = growth;
    json["rope_parameters"]["original_max_position_embeddings"] = TrainedPositions();
  }

  void WritePhi3() {
    WriteUniform("phi3");
    WriteUnusedWindow();
    json["original_max_position_embeddings"] = TrainedPositions();
    if (!model_.tensors.contains("rope_factors_long.weight")) return;
    json["rope_parameters"].update(
        {{"rope_type", "longrope"},
         {"long_factor", RopeFactors(model_, "rope_factors_long.weight")},
         {"short_factor", RopeFactors(model_, "rope_factors_short.weight")},
         {"attention_factor", Key("rope.scaling.attn_factor").Number(0, 1e3, 1)}});
  }

  void WriteQwen2() { WriteUniform("qwen2"); }

  void WriteQwen3() {
    WriteUniform("qwen3");
    json["attention_bias"] = HasAttentionBias();
  }

  void WriteQwen3Moe() {
    WriteQwen3();
    WriteExperts();
    json.update({{"model_type", "qwen3_moe"},
                 {"norm_topk_prob", true},
                 {"moe_intermediate_size", Size("expert_feed_forward_length")}});
    WriteDenseLayers();
  }

  void WriteQwen35() {
    WriteQwen3();
    const int64_t value_heads = Size("ssm.time_step_rank");
    json.update({{"model_type", "qwen3_5"},
                 {"linear_num_key_heads", Size("ssm.group_count")},
                 {"linear_num_value_heads", value_heads},
                 {"linear_key_head_dim", Size("ssm.state_size")},
                 {"linear_value_head_dim", Size("ssm.inner_size") / value_heads},
                 {"linear_conv_kernel_dim", Size("ssm.conv_kernel")}});
    // These two keys are only marked as read. Each layer's kind is taken from its tensors instead,
    // which also works if the full-attention layers are not evenly spaced.
    for (const char* key : {"full_attention_interval", "attention.recurrent_layers"}) Key(key);
    for (int64_t layer = 0; layer < layers_; ++layer)
      json["layer_types"].push_back(Has(layer, "ssm_a") ? "linear_attention" : kFull);
  }

  void WriteQwen35Moe() {
    WriteQwen35();
    WriteExperts();
    json.update({{"model_type", "qwen3_5_moe"},
                 {"moe_intermediate_size", Size("expert_feed_forward_length")},
                 {"shared_expert_intermediate_size", Size("expert_shared_feed_forward_length")}});
  }

  void WriteQwen3Next() {
    WriteQwen35Moe();
    WriteDenseLayers();
    json["model_type"] = "qwen3_next";
  }

  // GLM-4.7-Flash has this architecture too, with the same arithmetic as DeepSeek-V3.
  void WriteDeepseek2() {
    constexpr int kSigmoid = 2;
    const JsonField gating = Key("expert_gating_func");
    if (gating.Integer(0, INT32_MAX, HasInAnyLayer("exp_probs_b.bias") ? kSigmoid : 1) != kSigmoid)
      gating.Reject("only DeepSeek-V3's router can run, which is number 2");
    const int64_t rope_dim = Size("rope.dimension_count");
    // Older files give a head's sizes in key_length and value_length. Newer ones use those keys for
    // the cache's sizes, and give a head's sizes in the keys that end in "_mla".
    const int64_t key_dim = Size("attention.key_length_mla", head_dim_);
    const int64_t value_dim =
        Key("attention.value_length_mla").Or(Key("attention.value_length")).Integer(1, kMaxWidth);
    Key("attention.head_count_kv");
    Json rope = Rope(rope_dim);
    // The file stores mscale_all_dim divided by 10, and no mscale. Like llama.cpp, this assumes
    // that the two are equal.
    if (rope.contains("mscale_all_dim"))
      rope["mscale"] = rope["mscale_all_dim"] = 10 * rope["mscale_all_dim"].get<double>();
    const int64_t query_rank = Key("attention.q_lora_rank").Integer(0, kMaxWidth, 0);
    const auto groups = [&](const char* key) {
      return std::max<int64_t>(Key(key).Integer(0, kMaxExperts, 0), 1);
    };
    const double factor = Key("expert_weights_scale").Number(0, 1e6, 0);
    json.update({{"model_type", "deepseek_v3"},
                 {"rope_parameters", rope},
                 {"head_dim", rope_dim},
                 {"qk_rope_head_dim", rope_dim},
                 {"qk_nope_head_dim", key_dim - rope_dim},
                 {"v_head_dim", value_dim},
                 {"kv_lora_rank", Size("attention.kv_lora_rank")},
                 {"q_lora_rank", query_rank > 0 ? Json(query_rank) : Json()},
                 {"attention_bias", HasAttentionBias()},
                 {"intermediate_size", Size("feed_forward_length")},
                 {"first_k_dense_replace", Key("leading_dense_block_count").Integer(0, layers_, 0)},
                 {"n_routed_experts", Size("expert_count")},
                 {"num_experts_per_tok", Size("expert_used_count")},
                 {"moe_intermediate_size", Size("expert_feed_forward_length")},
                 {"n_shared_experts", Key("expert_shared_count").Integer(0, kMaxExperts, 0)},
                 {"n_group", groups("expert_group_count")},
                 {"topk_group", groups("expert_group_used_count")},
                 {"norm_topk_prob", Key("expert_weights_norm").Flag(false)},
                 {"routed_scaling_factor", factor > 0 ? factor : 1}});
  }

  void WriteGptOss() {
    WriteUniform("gpt_oss");
    WriteExperts();
    WriteLayerTypes(2);
    json["intermediate_size"] = Size("expert_feed_forward_length");
    json["attention_bias"] = HasAttentionBias();
    // Older converters leave out yarn_truncate, which is false in every published gpt-oss.
    if (json["rope_parameters"]["rope_type"] == "yarn")
      json["rope_parameters"]["truncate"] = Key("rope.scaling.yarn_truncate").Flag(false);
  }

  void WriteGemma3() {
    WriteUniform("gemma3");
    WriteGemma(Rope(head_dim_));
    // The file lacks query_pre_attn_scalar. It equals the head size in every Gemma 3 but the 27B
    // model, which this recognizes by its number of layers, as llama.cpp does.
    constexpr int kLayersOf27B = 62;
    json["query_pre_attn_scalar"] = layers_ == kLayersOf27B
                                        ? Size("embedding_length") / Size("attention.head_count")
                                        : head_dim_;
  }

  void WriteGemma4() {
    json["model_type"] = "gemma4";
    // RoPE rotates only some channels in the full-attention layers. DivideFrequencies() later reads
    // which ones from the tensor rope_freqs.
    Json rope = Rope(head_dim_);
    if (rope["rope_type"] == "default") rope["rope_type"] = "proportional";
    WriteGemma(rope);
    if (json["layer_types"].back() != kFull)
      Key("attention.sliding_window_pattern").Reject("the last layer must have full attention");
    const int64_t sliding_dim = Size("attention.key_length_swa");
    RequireSize("attention.value_length", head_dim_);
    RequireSize("attention.value_length_swa", sliding_dim);
    RequireSize("rope.dimension_count_swa", sliding_dim);
    RequireSize("rope.dimension_count", head_dim_);
    bool values_from_keys = false;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      json["per_layer_config"][std::to_string(layer)] = {
          {"head_dim", json["layer_types"][layer] == kFull ? head_dim_ : sliding_dim},
          {"num_key_value_heads", SizeIn(layer, "attention.head_count_kv")}};
      values_from_keys |= json["layer_types"][layer] == kFull && Has(layer, "attn_k.weight") &&
                          !Has(layer, "attn_v.weight");
    }
    const int64_t width = SizeIn(0, "feed_forward_length");
    json.update({{"num_key_value_heads", SizeIn(0, "attention.head_count_kv")},
                 {"attention_k_eq_v", values_from_keys},
                 {"intermediate_size", width},
                 {"use_double_wide_mlp", SizeIn(layers_ - 1, "feed_forward_length") != width},
                 {"num_kv_shared_layers", Key("attention.shared_kv_layers").Integer(0, layers_, 0)},
                 {"hidden_size_per_layer_input",
                  Key("embedding_length_per_layer_input").Integer(0, kMaxWidth, 0)}});
    if (const auto table = model_.tensors.find("per_layer_token_embd.weight");
        table != model_.tensors.end() && !table->second.shape.empty())
      json["vocab_size_per_layer_input"] = table->second.shape[0];
    for (const char* key : {"expert_count", "expert_used_count", "expert_feed_forward_length"})
      Key(key);
    if (!HasInAnyLayer("ffn_gate_inp.weight")) return;
    json.update({{"enable_moe_block", true},
                 {"num_experts", Size("expert_count")},
                 {"top_k_experts", Size("expert_used_count")},
                 {"moe_intermediate_size", Size("expert_feed_forward_length")}});
  }

  // Checks the keys that nothing has read. A key with the architecture's prefix may change the
  // model's arithmetic, so it is refused unless it is known to have no effect. Keys under "prism."
  // are refused too, since they say how the weights were rotated. Other unknown keys get only a
  // warning, because publishers add notes of their own.
  void CheckUnreadKeys() {
    std::vector<std::string> foreign;
    for (const char* key : kIdleKeys) Key(key);
    for (const auto& [key, value] : model_.first.metadata().Unread()) {
      constexpr std::string_view kReason =
          "kvlab does not apply that key, which may change the model's arithmetic";
      const std::string_view group = key.substr(0, key.find('.'));
      if (group == "prism") value.Reject(kReason);
      if (!key.starts_with(prefix_)) {
        if (group != "general" && group != "tokenizer" && group != "quantize" && group != "split")
          foreign.push_back(Quoted(key));
        continue;
      }
      const auto neutral = std::ranges::find(kNeutralKeys, key.substr(prefix_.size()),
                                             &std::pair<const char*, double>::first);
      if (neutral == std::end(kNeutralKeys) || value.Number(-1e300, 1e300) != neutral->second)
        value.Reject(kReason);
    }
    if (!foreign.empty())
      warnings.push_back("the file has keys that kvlab does not use: " + FewNames(foreign));
  }

  // Reads the tensor `name`, which holds a divisor for each of RoPE's frequencies.
  static std::vector<float> RopeFactors(const GgufModel& model, const char* name) {
    const auto found = model.tensors.find(name);
    if (found == model.tensors.end() || found->second.type != GGML_TYPE_F32 ||
        found->second.elements > kMaxHeadDim)
      Refuse("{}: tensor {} must be a short vector of F32", model.first.name(), name);
    std::vector<float> factors(found->second.elements);
    std::memcpy(factors.data(), found->second.bytes.data(), found->second.bytes.size());
    if (!std::ranges::all_of(factors, [](float factor) { return factor >= 1e-3F; }))
      Refuse("{}: tensor {} has a factor that is not 0.001 or more", model.first.name(), name);
    return factors;
  }

  Json json;
  std::vector<std::string> warnings;

 private:
  JsonField Key(std::string_view key) const {
    return model_.first.metadata()[prefix_ + std::string(key)];
  }

  int64_t Size(std::string_view key, std::optional<int64_t> fallback = {}) const {
    return Key(key).Integer(1, kMaxWidth, fallback);
  }

  void RequireSize(std::string_view key, int64_t size) const {
    if (Size(key, size) != size) Key(key).Reject(fmt::format("only the keys' {} can run", size));
  }

  // Reads a key that has either one value, or one for each layer.
  JsonField KeyIn(int64_t layer, std::string_view key) const {
    JsonField field = Key(key);
    if (!field.is_array()) return field;
    const std::vector<JsonField> items = field.Items();
    if (std::ssize(items) != layers_) field.Reject(fmt::format("there are {} layers", layers_));
    return items[layer];
  }

  int64_t SizeIn(int64_t layer, std::string_view key) const {
    return KeyIn(layer, key).Integer(1, kMaxWidth);
  }

  bool Has(int64_t layer, std::string_view tensor) const {
    return model_.tensors.contains(fmt::format("blk.{}.{}", layer, tensor));
  }

  bool HasInAnyLayer(std::string_view tensor) const {
    for (int64_t layer = 0; layer < layers_; ++layer) {
      if (Has(layer, tensor)) return true;
    }
    return false;
  }

  bool HasAttentionBias() const { return HasInAnyLayer("attn_output.bias"); }

  void WriteDenseLayers() {
    for (int64_t layer = 0; layer < layers_; ++layer) {
      if (Has(layer, "ffn_up.weight")) json["mlp_only_layers"].push_back(layer);
    }
  }

  int64_t Window() const { return Key("attention.sliding_window").Integer(0, kMaxPositions, 0); }

  int64_t TrainedPositions() const {
    return Key("rope.scaling.original_context_length")
        .Or(Key("context_length"))
        .Integer(1, kMaxPositions);
  }

  Json Rope(int64_t head_dim) const {
    Json rope = {{"rope_type", "default"},
                 {"rope_theta", Key("rope.freq_base").Number(1, 1e30, 1e4)}};
    // The number of rotated channels is later recomputed from this share and rounded down. Adding
    // 0.5 keeps that from giving one channel too few.
    if (const int64_t turned = Size("rope.dimension_count", head_dim); turned != head_dim)
      rope["partial_rotary_factor"] =
          (static_cast<double>(turned) + 0.5) / static_cast<double>(head_dim);
    const JsonField field = Key("rope.scaling.type");
    const std::string type = field.Text("linear");
    const double factor = Key("rope.scaling.factor").Or(Key("rope.scale_linear")).Number(0, 1e6, 0);
    if (type == "longrope" && model_.tensors.contains("rope_factors_long.weight")) return rope;
    if (type != "none" && type != "linear" && type != "yarn")
      field.Reject("the supported types are none, linear, yarn, and longrope with its factors");
    if (type == "none" || factor == 0) return rope;
    rope.update({{"rope_type", type}, {"factor", factor}});
    if (type == "linear") return rope;
    rope.update({{"original_max_position_embeddings", TrainedPositions()},
                 {"beta_fast", Key("rope.scaling.yarn_beta_fast").Number(0, 1e6, 0)},
                 {"beta_slow", Key("rope.scaling.yarn_beta_slow").Number(0, 1e6, 0)},
                 {"truncate", Key("rope.scaling.yarn_truncate").Flag(true)},
                 {"mscale", 1},
                 {"mscale_all_dim", Key("rope.scaling.yarn_log_multiplier").Number(0, 1e3, 0)}});
    return rope;
  }

  // Writes the sizes and the RoPE of a model whose attention layers all have the same head size and
  // number of KV heads.
  void WriteUniform(const char* model_type) {
    RequireSize("attention.value_length", head_dim_);
    json.update(
        {{"model_type", model_type},
         {"num_key_value_heads", Size("attention.head_count_kv", Size("attention.head_count"))},
         {"rope_parameters", Rope(head_dim_)}});
    if (Key("feed_forward_length").given()) json["intermediate_size"] = Size("feed_forward_length");
  }

  void WriteExperts() {
    json["num_local_experts"] = Size("expert_count");
    json["num_experts_per_tok"] = Size("expert_used_count");
  }

  // Writes the file's sliding window, for an architecture in which kvlab applies that window but
  // llama.cpp ignores it. Warns if the window is shorter than the model's maximum context, because
  // their results can then differ.
  void WriteUnusedWindow() {
    json["sliding_window"] = Window() > 0 ? Json(Window()) : Json();
    if (Window() == 0 || Window() >= json["max_position_embeddings"]) return;
    warnings.push_back(fmt::format(
        "kvlab applies the file's sliding window of {} tokens, as transformers does, but llama.cpp "
        "ignores it",
        Window()));
  }

  // Writes which layers have a sliding window. The file may list them. Otherwise every `period`th
  // layer has full attention and the rest slide, and the file may override `period`.
  void WriteLayerTypes(int64_t period) {
    constexpr std::string_view kPattern = "attention.sliding_window_pattern";
    const bool listed = Key(kPattern).is_array();
    if (!listed) period = Size(kPattern, period);
    if (Window() > 0) json["sliding_window"] = Window();
    for (int64_t layer = 0; layer < layers_; ++layer) {
      const bool slides = listed ? KeyIn(layer, kPattern).Flag() : (layer + 1) % period != 0;
      json["layer_types"].push_back(slides && Window() > 0 ? kSliding : kFull);
    }
  }

  void WriteGemma(const Json& rope) {
    WriteLayerTypes(6);
    const double theta = Key("rope.freq_base_swa").Number(1, 1e30, 1e4);
    json["rope_parameters"] = {{kFull, rope},
                               {kSliding, {{"rope_type", "default"}, {"rope_theta", theta}}}};
    json["attention_bias"] = HasAttentionBias();
    if (const double cap = Key("final_logit_softcapping").Number(0, 1e6, 0); cap > 0)
      json["final_logit_softcapping"] = cap;
    if (const JsonField bos = model_.first.metadata()["tokenizer.ggml.bos_token_id"]; bos.given())
      json["bos_token_id"] = bos.Integer(0, INT32_MAX);
  }

  const GgufModel& model_;
  std::string prefix_;  // The architecture's name and a dot, with which its keys start.
  int64_t layers_ = 0;  // The layers that run, which leaves out those for multi-token prediction.
  int64_t head_dim_ = 0;
};

struct GgufArchitecture {
  std::string name;
  void (Translation::*write)();
};

// Divides each RoPE frequency by its entry in the tensor rope_freqs. That is how GGUF stores Llama
// 3's RoPE scaling. Gemma 4 uses huge divisors there to mark the channels that are not rotated, and
// the tensor does not apply to its sliding layers.
void DivideFrequencies(const GgufModel& model, const RopeScaling& rope, ModelConfig& config) {
  constexpr const char* kName = "rope_freqs.weight";
  constexpr float kNeverTurns = 1e29F;
  const bool gemma4 = config.family == "gemma4";
  if (!gemma4 && !model.tensors.contains(kName)) return;
  if (!gemma4 && rope.kind != RopeKind::kModels) {
    Refuse(
        "{}: the model was trained with the scaling in {}, which `rope` would undo; leave it out",
        model.first.name(), kName);
  }
  const std::vector<float> factors = Translation::RopeFactors(model, kName);
  for (LayerSpec& layer : config.layers) {
    auto* const attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (attention == nullptr || (gemma4 && attention->window > 0)) continue;
    std::vector<float>& frequencies = attention->rope.frequencies;
    if (factors.size() != frequencies.size()) {
      Refuse("{}: tensor {} has {} factors for {} frequencies", model.first.name(), kName,
             factors.size(), frequencies.size());
    }
    for (size_t i = 0; i < factors.size(); ++i)
      frequencies[i] = factors[i] > kNeverTurns ? 0 : frequencies[i] / factors[i];
  }
}

}  // namespace

ModelConfig GgufConfig(const GgufModel& model, const RopeScaling& rope) {
  const std::vector<GgufArchitecture> known{
      {"deepseek2", &Translation::WriteDeepseek2}, {"gemma3", &Translation::WriteGemma3},
      {"gemma4", &Translation::WriteGemma4},       {"gpt-oss", &Translation::WriteGptOss},
      {"llama", &Translation::WriteLlama},         {"mistral3", &Translation::WriteMistral3},
      {"phi3", &Translation::WritePhi3},           {"qwen2", &Translation::WriteQwen2},
      {"qwen3", &Translation::WriteQwen3},         {"qwen3moe", &Translation::WriteQwen3Moe},
      {"qwen3next", &Translation::WriteQwen3Next}, {"qwen35", &Translation::WriteQwen35},
      {"qwen35moe", &Translation::WriteQwen35Moe}};
  const JsonField kind = model.first.metadata()["general.type"];
  if (kind.Text("model") != "model") kind.Reject("give the file of a language model");
  const JsonField name = model.first.metadata()["general.architecture"];
  const auto row = std::ranges::find(known, name.Text(), &GgufArchitecture::name);
  if (row == known.end()) {
    name.Reject(fmt::format("in GGUF, the supported architectures are {}",
                            fmt::join(NamesOf(known), ", ")));
  }
  Translation translation(model, row->name);
  translation.Begin();
  (translation.*row->write)();
  translation.CheckUnreadKeys();
  ModelConfig config =
      ReadTranslated(model.first, [&] { return ParseModelConfig(translation.json.dump(), rope); });
  std::ranges::move(translation.warnings, std::back_inserter(config.warnings));
  config.quant_method = "gguf";
  config.norm_adds_one = false;  // The converter has already added the 1 to the norms' weights.
  // `grouped` needs Qwen3-Next's query, key, value and gate projections in one tensor, ssm_in. Only
  // older GGUF files store them that way.
  for (int index = 0; index < config.layer_count(); ++index) {
    if (auto* const net = std::get_if<DeltaNetSpec>(&config.layers[index].mixer))
      net->grouped &= model.tensors.contains(fmt::format("blk.{}.ssm_in.weight", index));
  }
  DivideFrequencies(model, rope, config);
  return config;
}

}  // namespace kvlab
