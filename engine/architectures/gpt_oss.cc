#include "engine/architectures/config_reader.h"

namespace kvlab {

void ReadGptOss(ConfigReader& config) {
  config.Begin({.vocab = 201088,
                .hidden = 2880,
                .layers = 36,
                .heads = 64,
                .kv_heads = 8,
                .head_dim = 64,
                .max_positions = 131072,
                .theta = 150000,
                .rope = R"({"rope_type": "yarn", "factor": 32, "truncate": false,
                            "original_max_position_embeddings": 4096})",
                .epsilon = 1e-5,
                .activation = Activation::kClampedSilu});
  config.Harmless("experts_per_token initial_context_length");
  if (config["swiglu_limit"].Number(0, 1e30, kClampedLimit) != kClampedLimit) {
    config["swiglu_limit"].Reject("only 7 is supported, which transformers always uses");
  }
  AttentionSpec attention = config.Attention();
  attention.sinks = true;
  attention.qkv_bias = attention.output_bias = config["attention_bias"].Flag(true);
  const ExpertsSpec experts = config.Experts({.count = 128,
                                              .chosen = 4,
                                              .width = 2880,
                                              .router = "mlp.router",
                                              .bias = true,
                                              .interleaved = true},
                                             "num_experts_per_tok", "intermediate_size");
  const int64_t window = config.Window(128);
  for (const std::string& type : config.LayerTypes({kFull, kSliding}, 2)) {
    attention.window = type == kSliding ? window : 0;
    config.model.layers.push_back({attention, {}, experts});
  }
}

}  // namespace kvlab
