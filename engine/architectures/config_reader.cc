#include "engine/architectures/config_reader.h"

#include <algorithm>

#include "common/base/error.h"

namespace kvlab {
namespace {

constexpr int64_t kMaxVocab = 1 << 24;

// Of provenance, training, generation, and how a library is to run the same arithmetic.
constexpr std::string_view kHarmless =
    " architectures model_type name_or_path transformers_version transformers.js_config dtype"
    " torch_dtype unsloth_version unsloth_fixed is_llama_config initializer_range attention_dropout"
    " gradient_checkpointing pretraining_tp use_cache cache_implementation attn_implementation"
    " return_dict return_dict_in_generate output_attentions output_hidden_states output_scores"
    " chunk_size_feed_forward id2label label2id num_labels problem_type max_length min_length"
    " do_sample temperature top_k top_p typical_p num_beams repetition_penalty length_penalty ";

constexpr std::string_view kHarmlessWhenFalse =
    " rope_interleaved mlp_bias attention_bias use_mrope use_sliding_window is_encoder_decoder"
    " add_cross_attention is_decoder torchscript ";

bool Lists(std::string_view words, std::string_view word) {
  return words.find(fmt::format(" {} ", word)) != std::string_view::npos;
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

void RefuseSwitchedWindow(const JsonField& text, int layers) {
  const JsonField window = text["sliding_window"];
  if (text["use_sliding_window"].Flag(false) && (window.given() || !window.written()) &&
      text["max_window_layers"].Integer(0, kMaxLayers, 28) < layers) {
    text["use_sliding_window"].Reject("sliding-window attention is not supported");
  }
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

void ConfigReader::Begin(const ConfigDefaults& defaults) {
  defaults_ = defaults;
  if (defaults.nests) text_ = root_["text_config"].Or(root_);
  RefuseOtherVariants(root_);
  RefuseOtherVariants(text_);
  if (nested()) RefuseRopeBesideTextConfig(root_, text_);
  const auto either = [&](std::string_view key) { return text_[key].Or(root_[key]); };
  model.vocab = text_["vocab_size"].Integer(1, kMaxVocab, defaults.vocab);
  model.max_positions =
      text_["max_position_embeddings"].Integer(1, kMaxPositions, defaults.max_positions);
  model.hidden = Size("hidden_size", kMaxWidth, 4096);
  model.norm_epsilon = static_cast<float>(text_["rms_norm_eps"].Number(0, 1, 1e-6));
  model.tied_head = either("tie_word_embeddings").Flag(false);
  ReadDualChunk(either("dual_chunk_attention_config"), model);
}

int ConfigReader::Size(std::string_view key, int most, int fallback) const {
  return static_cast<int>(text_[key].Integer(1, most, fallback));
}

std::vector<std::string> ConfigReader::LayerTypes(const std::vector<std::string>& allowed,
                                                  int period) const {
  const int count = LayerCount();
  if (!text_["layer_types"].given()) RefuseSwitchedWindow(text_, count);
  std::vector<std::string> types;
  for (const JsonField& type : text_["layer_types"].Items()) {
    if (std::ranges::count(allowed, types.emplace_back(type.Text())) > 0) continue;
    type.Reject(types.back() == "sliding_attention" ? "sliding-window attention is not supported"
                                                    : "this kind of layer is not supported");
  }
  for (int i = 1; i <= count && !text_["layer_types"].given(); ++i) {
    types.push_back(i % period == 0 ? "full_attention" : allowed.back());
  }
  if (std::ssize(types) != count) {
    Refuse("config.json: layer_types lists {} layers, but num_hidden_layers is {}", types.size(),
           count);
  }
  return types;
}

AttentionSpec ConfigReader::Attention(const std::function<void(double)>& on_guessed_yarn) {
  const int heads = Size("num_attention_heads", kMaxHeads, defaults_.heads);
  const bool own_default = defaults_.kv_heads > 0 && !text_["num_key_value_heads"].written();
  const int kv_heads =
      Size("num_key_value_heads", kMaxHeads, own_default ? defaults_.kv_heads : heads);
  if (heads % kv_heads != 0) {
    Refuse("config.json: num_attention_heads ({}) is not a multiple of num_key_value_heads ({})",
           heads, kv_heads);
  }
  const int dim = Size("head_dim", kMaxHeadDim,
                       defaults_.head_dim > 0 ? defaults_.head_dim : model.hidden / heads);
  if (dim < 2 || dim > kMaxHeadDim) {
    Refuse("config.json: heads have size {}; expected 2 to {}", dim, kMaxHeadDim);
  }
  return {heads, kv_heads, dim, Rope(dim, on_guessed_yarn)};
}

void ConfigReader::AddLayers(const AttentionSpec& attention, const MlpSpec& mlp) {
  model.layers.assign(LayerTypes({"full_attention"}).size(), {attention, mlp});
}

void ConfigReader::WarnOfUnreadKeys(std::string_view architecture) {
  std::vector<JsonField> parts = {text_, text_["rope_parameters"], text_["rope_scaling"]};
  if (nested()) parts.push_back(root_);
  std::vector<std::string> paths;
  for (const JsonField& part : parts) {
    for (const auto& [key, value] : part.Unread()) {
      const bool repeats = nested() && part.path() == root_.path() && value.SameAs(text_[key]);
      const bool harmless = Lists(kHarmless, key) || Lists(harmless_, key) ||
                            key.starts_with('_') || key.ends_with("_token_id") ||
                            (Lists(kHarmlessWhenFalse, key) && value.is_false());
      if (!repeats && !harmless) paths.push_back(Quoted(value.path()));
    }
  }
  if (paths.empty()) return;
  model.warnings.push_back(fmt::format(
      "config.json has {}, which kvlab does not use for {}; another program may run the model "
      "differently",
      FewNames(paths), architecture));
}

}  // namespace kvlab
