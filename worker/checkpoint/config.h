#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/experiment.h"

namespace kvlab {

enum class Mixer { kAttention, kDeltaNet };

struct DeltaNetConfig {
  int key_heads = 0;
  int value_heads = 0;  // A multiple of key_heads.
  int key_dim = 0;
  int value_dim = 0;
  int conv_taps = 0;
};

// A decoder's shape and arithmetic, with the differences between architectures spelt out.
struct ModelConfig {
  std::string architecture;  // qwen3_5, qwen3, qwen2 or llama.
  int64_t vocab = 0;
  int64_t max_positions = 0;
  int hidden = 0;
  int intermediate = 0;
  std::vector<Mixer> layers;  // At least one is kAttention.

  int heads = 0;  // A multiple of kv_heads.
  int kv_heads = 0;
  int head_dim = 0;
  bool qk_norm = false;
  bool attention_gate = false;  // A head's q_proj outputs are its query, then its gate.
  bool qkv_bias = false;
  bool output_bias = false;  // On o_proj.
  bool mlp_bias = false;
  // RoPE turns direction i with i + size() by position * rope_frequencies[i], an fp32 product.
  std::vector<float> rope_frequencies;
  float rope_gain = 1;  // Multiplies the directions that RoPE turns, of queries and of keys.

  DeltaNetConfig delta_net;

  float norm_epsilon = 0;
  bool norm_adds_one = false;  // RMSNorm multiplies by 1 + w, except inside DeltaNet.
  bool tied_head = false;

  // Past so many positions the model is meant to run with dual chunk attention. 0: it has none.
  int64_t dual_chunk_from = 0;
  std::vector<std::string> warnings;
};

// Reads the text of config.json. Refuses by name whatever the engine would run wrongly, and warns
// of each key that it neither uses nor knows to be harmless.
ModelConfig ParseModelConfig(std::string_view json, const RopeScaling& rope = {});

}  // namespace kvlab
