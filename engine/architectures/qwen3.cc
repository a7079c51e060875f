#include "engine/architectures/config_reader.h"

namespace kvlab {

void ReadQwen3(ConfigReader& config) {
  config.Begin({.vocab = 151936,
                .intermediate = 22016,
                .kv_heads = 32,
                .head_dim = 128,
                .max_positions = 32768});
  config.Harmless(kSwitchedWindowKeys);
  AttentionSpec attention = config.Attention([&](double factor) {
    if (config.model.max_positions != 40960) return;
    config.model.warnings.push_back(fmt::format(
        "YaRN stretches the 40960 positions of config.json, but Qwen3's model cards stretch 32768; "
        "for those, give --rope yarn:{}:32768",
        factor));
  });
  attention.qk_norm = true;
  attention.qkv_bias = attention.output_bias = config["attention_bias"].Flag(false);
  config.AddLayers(attention, config.Mlp());
}

}  // namespace kvlab
