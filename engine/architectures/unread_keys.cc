#include <algorithm>
#include <functional>

#include "engine/architectures/config_reader.h"

namespace kvlab {
namespace {

// These keys of config.json cannot change a result: they concern provenance, training, generation
// or the choice of kernels. The two quantization keys are checked by ReadQuantization() instead.
constexpr std::string_view kHarmless =
    " architectures model_type name_or_path transformers_version transformers.js_config dtype"
    " torch_dtype unsloth_version unsloth_fixed is_llama_config initializer_range attention_dropout"
    " gradient_checkpointing pretraining_tp use_cache cache_implementation attn_implementation"
    " return_dict return_dict_in_generate output_attentions output_hidden_states output_scores"
    " chunk_size_feed_forward id2label label2id num_labels problem_type max_length min_length"
    " do_sample temperature top_k top_p typical_p num_beams repetition_penalty length_penalty"
    " output_router_logits router_aux_loss_coef experts_implementation language_model_only"
    " quantization quantization_config ";

constexpr std::string_view kHarmlessWhenFalse =
    " mlp_bias attention_bias use_mrope use_sliding_window is_encoder_decoder add_cross_attention"
    " is_decoder torchscript ";

// These keys of config.json change a model's arithmetic. A model is refused if it sets one that
// kvlab does not read for its architecture, unless the value is a no-op that is listed here.
constexpr std::string_view kArithmetic = R"({
  "output_gate_type": ["silu", "swish"], "hidden_activation": ["silu", "swish"], "swiglu_limit": [],
  "logit_scale": [1], "logits_scaling": [1], "final_logit_softcapping": [0],
  "embedding_multiplier": [1], "scale_emb": [1], "residual_multiplier": [1], "scale_depth": [],
  "attention_multiplier": [], "query_pre_attn_scalar": [], "attn_logit_softcapping": [0],
  "clip_qkv": [], "attention_chunk_size": [], "parallel_attn": [false],
  "use_parallel_residual": [false], "alibi": [false], "use_alibi": [false], "no_rope_layers": [[]],
  "rope_interleaved": [false], "rope_interleave": [false], "rope_traditional": [false],
  "rotary_pct": [1], "scoring_func": ["softmax"], "routed_scaling_factor": [1]})";

bool Lists(std::string_view words, std::string_view word) {
  return words.find(fmt::format(" {} ", word)) != std::string_view::npos;
}

bool IsHarmlessKey(std::string_view key, const JsonField& value) {
  return Lists(kHarmless, key) || key.starts_with('_') || key.ends_with("_token_id") ||
         key.ends_with("_token_index") || (Lists(kHarmlessWhenFalse, key) && value.is_false());
}

}  // namespace

void ConfigReader::CheckUnreadKeys(std::string_view architecture) {
  std::vector<JsonField> parts = {text_, text_["rope_parameters"], text_["rope_scaling"]};
  for (const JsonField& table : rope_tables_) {
    if (table.path().find("rope_parameters.") != std::string::npos) parts.push_back(table);
  }
  if (nested()) parts.push_back(root_);
  const JsonFile arithmetic(kArithmetic, "the settings that change the arithmetic");
  std::vector<std::string> paths;
  for (const JsonField& part : parts) {
    for (const auto& [key, value] : part.Unread()) {
      if (key == "per_layer_config")
        value.Reject("layers with settings of their own are not supported");
      const bool repeats = nested() && part.path() == root_.path() && value.SameAs(text_[key]);
      if (repeats || Lists(harmless_, key) || IsHarmlessKey(key, value)) continue;
      const JsonField neutral = arithmetic.root()[key];
      const auto same = std::bind_front(&JsonField::SameAs, value);
      if (!neutral.given()) {
        paths.push_back(Quoted(value.path()));
      } else if (std::ranges::none_of(neutral.Items(), same)) {
        value.Reject(fmt::format(
            "that changes the model's arithmetic, and kvlab does not apply it to {}; remove the "
            "key if the model is meant to run without it",
            architecture));
      }
    }
  }
  if (paths.empty()) return;
  model.warnings.push_back(fmt::format(
      "config.json has {}, which kvlab does not use for {}; another program may run the model "
      "differently",
      FewNames(paths), architecture));
}

}  // namespace kvlab
