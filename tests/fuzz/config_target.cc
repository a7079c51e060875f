#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/fuzz/contract.h"
#include "tests/fuzz/targets.h"
#include "worker/checkpoint/config.h"

namespace kvlab::fuzz {
namespace {

void RequireHeads(int many, int few, int size) {
  Require(few > 0 && many >= few && many % few == 0, "heads fall into whole groups");
  Require(size > 0 && int64_t{4} * many * size <= std::numeric_limits<int>::max(),
          "a projection's width fits an int");
}

// What the engine relies on without looking.
void CheckConfig(const ModelConfig& config) {
  Require(
      config.vocab > 0 && config.max_positions > 0 && config.hidden > 0 && config.intermediate > 0,
      "sizes are positive");
  Require(std::ranges::count(config.layers, Mixer::kAttention) > 0, "there is a KV cache");
  RequireHeads(config.heads, config.kv_heads, config.head_dim);
  if (std::ranges::count(config.layers, Mixer::kDeltaNet) > 0) {
    const DeltaNetConfig& delta = config.delta_net;
    RequireHeads(delta.value_heads, delta.key_heads, std::max(delta.key_dim, delta.value_dim));
    Require(std::min({delta.key_dim, delta.value_dim, delta.conv_taps}) > 0, "DeltaNet has sizes");
  }
  Require(2 * std::ssize(config.rope_frequencies) <= config.head_dim, "RoPE stays inside a head");
  for (const float frequency : config.rope_frequencies) {
    Require(std::isfinite(frequency) && frequency >= 0, "a frequency is a finite magnitude");
  }
  Require(std::isfinite(config.rope_gain) && config.rope_gain >= 0, "RoPE's gain is finite");
  Require(config.norm_epsilon >= 0 && config.norm_epsilon <= 1, "epsilon is small");
}

}  // namespace

bool Config(std::string_view input) {
  return Accepts([&] { CheckConfig(ParseModelConfig(input)); });
}

}  // namespace kvlab::fuzz
