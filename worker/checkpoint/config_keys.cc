#include "worker/checkpoint/config_keys.h"

#include <algorithm>

#include "common/error.h"

namespace kvlab {
namespace {

// Each list is words between spaces.

// Of provenance, training, generation, and how a library is to run the same arithmetic.
constexpr std::string_view kHarmless =
    " architectures model_type name_or_path transformers_version transformers.js_config dtype"
    " torch_dtype unsloth_version unsloth_fixed is_llama_config initializer_range attention_dropout"
    " gradient_checkpointing pretraining_tp use_cache cache_implementation attn_implementation"
    " return_dict return_dict_in_generate output_attentions output_hidden_states output_scores"
    " chunk_size_feed_forward id2label label2id num_labels problem_type max_length min_length"
    " do_sample temperature top_k top_p typical_p num_beams repetition_penalty length_penalty ";

// Qwen2.5 and Qwen3 name a window that is off unless it is refused.
constexpr std::string_view kHarmlessInQwen =
    " sliding_window use_sliding_window max_window_layers ";

// On text, mRoPE is plain RoPE. The delta rule's state is always in fp32 here.
constexpr std::string_view kHarmlessInQwen35 =
    " vision_config mrope_section mrope_interleaved mamba_ssm_dtype mtp_num_hidden_layers"
    " mtp_use_dedicated_embeddings mlp_only_layers full_attention_interval ";

constexpr std::string_view kHarmlessWhenFalse =
    " rope_interleaved mlp_bias attention_bias use_mrope use_sliding_window is_encoder_decoder"
    " add_cross_attention is_decoder torchscript ";

bool IsHarmless(std::string_view key, const JsonField& value, const std::string& architecture) {
  const auto in = [word = fmt::format(" {} ", key)](std::string_view list) {
    return list.find(word) != std::string_view::npos;
  };
  return in(kHarmless) || key.starts_with('_') || key.ends_with("_token_id") ||
         (architecture.starts_with("qwen") && in(kHarmlessInQwen)) ||
         (architecture == "qwen3_5" && in(kHarmlessInQwen35)) ||
         (in(kHarmlessWhenFalse) && value.is_false());
}

}  // namespace

void WarnOfUnreadKeys(const JsonField& root, const JsonField& text, ModelConfig& config) {
  const bool nested = root.path() != text.path();
  std::vector<JsonField> parts = {text, text["rope_parameters"], text["rope_scaling"]};
  if (nested) parts.push_back(root);
  std::vector<std::string> paths;
  for (const JsonField& part : parts) {
    for (const auto& [key, value] : part.Unread()) {
      const bool repeats = nested && part.path() == root.path() && value.SameAs(text[key]);
      if (!repeats && !IsHarmless(key, value, config.architecture)) {
        paths.push_back(Quoted(value.path()));
      }
    }
  }
  if (paths.empty()) return;
  config.warnings.push_back(fmt::format(
      "config.json has {}, which kvlab does not use for {}; another program may run the model "
      "differently",
      FewNames(paths), config.architecture));
}

}  // namespace kvlab
