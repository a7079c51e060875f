#include "common/base/error.h"
#include "engine/architectures/config_reader.h"

namespace kvlab {
namespace {

DeltaNetSpec ReadDeltaNet(const ConfigReader& config) {
  constexpr int kMaxConvTaps = 64;
  const DeltaNetSpec net{.key_heads = config.Size("linear_num_key_heads", kMaxHeads, 16),
                         .value_heads = config.Size("linear_num_value_heads", kMaxHeads, 32),
                         .key_dim = config.Size("linear_key_head_dim", kMaxHeadDim, 128),
                         .value_dim = config.Size("linear_value_head_dim", kMaxHeadDim, 128),
                         .conv_taps = config.Size("linear_conv_kernel_dim", kMaxConvTaps, 4)};
  if (net.value_heads % net.key_heads != 0) {
    Refuse(
        "config.json: linear_num_value_heads ({}) is not a multiple of linear_num_key_heads ({})",
        net.value_heads, net.key_heads);
  }
  return net;
}

}  // namespace

void ReadQwen35(ConfigReader& config) {
  config.Begin({.vocab = 248320,
                .intermediate = 12288,
                .heads = 16,
                .kv_heads = 4,
                .head_dim = 256,
                .max_positions = 32768,
                .rotary_share = 0.25,
                .nests = true});
  config.model.norm_adds_one = true;
  config.Harmless(kSwitchedWindowKeys);
  // On text, mRoPE is plain RoPE. The delta rule's state is always in fp32 here.
  config.Harmless(
      "vision_config mrope_section mrope_interleaved mamba_ssm_dtype mtp_num_hidden_layers "
      "mtp_use_dedicated_embeddings mlp_only_layers");
  AttentionSpec attention = config.Attention();
  attention.qk_norm = attention.gate = true;
  attention.qkv_bias = attention.output_bias = config["attention_bias"].Flag(false);
  if (!config["attn_output_gate"].Flag(true)) {
    config["attn_output_gate"].Reject("Qwen3.5 is supported only with its attention gate");
  }
  const LayerSpec full{attention, config.Mlp()};
  const LayerSpec linear{ReadDeltaNet(config), config.Mlp()};
  const int period = config.Size("full_attention_interval", kMaxLayers, 4);
  for (const std::string& type :
       config.LayerTypes({"full_attention", "linear_attention"}, period)) {
    config.model.layers.push_back(type == "full_attention" ? full : linear);
  }
}

}  // namespace kvlab
