#include "engine/architectures/config_reader.h"

namespace kvlab {

void ReadLlama(ConfigReader& config) {
  config.Begin({.vocab = 32000, .intermediate = 11008, .max_positions = 2048});
  AttentionSpec attention = config.Attention();
  attention.qkv_bias = attention.output_bias = config["attention_bias"].Flag(false);
  config.AddLayers(attention, {config.Mlp().width, config["mlp_bias"].Flag(false)});
}

}  // namespace kvlab
