#include "engine/architectures/config_reader.h"

namespace kvlab {

void ReadPhi3(ConfigReader& config) {
  config.Begin({.vocab = 32064,
                .hidden = 3072,
                .intermediate = 8192,
                .max_positions = 4096,
                .rotary_share = 1,
                .longrope_positions = 4096,
                .epsilon = 1e-5});
  config.Harmless("auto_map embd_pdrop resid_pdrop original_max_position_embeddings");
  for (const char* key : {"full_attn_mod", "interpolate_factor"}) config[key].Number(1, 1, 1);
  if (config["lm_head_bias"].Flag(false))
    config["lm_head_bias"].Reject("a head with a bias is not supported");
  AttentionSpec attention = config.Attention();
  attention.fused = true;
  config.AddAlikeLayers(attention, {.width = config.Mlp().width, .fused = true}, config.Window(0));
}

}  // namespace kvlab
