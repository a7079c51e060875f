#include "engine/architectures/config_reader.h"

namespace kvlab {

void ReadQwen2(ConfigReader& config) {
  config.Begin({.vocab = 151936, .intermediate = 22016, .kv_heads = 32, .max_positions = 32768});
  AttentionSpec attention = config.Attention();
  attention.qkv_bias = true;
  config.AddLayers(attention, config.Mlp(), config.SwitchedWindow(), config.FirstSwitchedLayer());
}

}  // namespace kvlab
