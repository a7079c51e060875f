#include "engine/architectures/config_reader.h"

namespace kvlab {

void ReadLlama(ConfigReader& config) {
  config.Begin({.vocab = 32000, .intermediate = 11008, .max_positions = 2048});
  AttentionSpec attention = config.Attention();
  // Refuse a sliding window, because transformers ignores it for Llama and other programs use it.
  const JsonField window = config["sliding_window"];
  const int64_t size = window.Integer(-1, kMaxPositions, 0);
  if (size > 0 && size < config.model.max_positions && !config["use_sliding_window"].is_false())
    window.Reject(
        "llama has no window; give the model_type mistral to apply it, or remove the key");
  attention.qkv_bias = attention.output_bias = config["attention_bias"].Flag(false);
  config.AddLayers(attention, {config.Mlp().width, config["mlp_bias"].Flag(false)});
}

}  // namespace kvlab
