#include "engine/architectures/config_reader.h"

namespace kvlab {

void ReadMistral(ConfigReader& config) {
  config.Begin({.vocab = 32000, .intermediate = 14336, .kv_heads = 8, .max_positions = 131072});
  const JsonField window = config["sliding_window"];
  if (window.given() || !window.written()) {
    window.Reject("sliding-window attention is not supported");
  }
  config.AddLayers(config.Attention(), config.Mlp());
}

}  // namespace kvlab
