#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/checkpoint/encoding.h"
#include "tests/fuzz/contract.h"
#include "tests/fuzz/targets.h"

namespace kvlab::fuzz {
namespace {

void RequireHeads(int many, int few, int size) {
  Require(few > 0 && many >= few && many % few == 0, "heads fall into whole groups");
  Require(size > 0 && int64_t{4} * many * size <= std::numeric_limits<int>::max(),
          "a projection's width fits an int");
}

void CheckMixer(const AttentionSpec& spec) {
  RequireHeads(spec.heads, spec.kv_heads, spec.head_dim);
  Require(2 * std::ssize(spec.rope.frequencies) <= spec.head_dim, "RoPE stays inside a head");
  for (const float frequency : spec.rope.frequencies) {
    Require(std::isfinite(frequency) && frequency >= 0, "a frequency is a finite magnitude");
  }
  Require(std::isfinite(spec.rope.gain) && spec.rope.gain >= 0, "RoPE's gain is finite");
}

void CheckMixer(const DeltaNetSpec& delta) {
  RequireHeads(delta.value_heads, delta.key_heads, std::max(delta.key_dim, delta.value_dim));
  Require(std::min({delta.key_dim, delta.value_dim, delta.conv_taps}) > 0, "DeltaNet has sizes");
}

// What the engine relies on without looking.
void CheckConfig(const ModelConfig& config) {
  Require(config.vocab > 0 && config.max_positions > 0 && config.hidden > 0, "sizes are positive");
  Require(!CachesOf(config).empty(), "there is a KV cache");
  for (const LayerSpec& layer : config.layers) {
    std::visit([](const auto& mixer) { CheckMixer(mixer); }, layer.mixer);
    Require(layer.feed_forward.width > 0 || layer.experts, "sizes are positive");
    Require(!layer.experts || (layer.experts->width > 0 && layer.experts->chosen > 0 &&
                               layer.experts->chosen <= layer.experts->count),
            "there are experts to choose");
    Require(!layer.reuses_kv() || config.attention(*layer.attention()->kv_source).shares_kv,
            "a cache that is read is kept");
  }
  Require(config.norm_epsilon >= 0 && config.norm_epsilon <= 1, "epsilon is small");
}

}  // namespace

bool Config(std::string_view input) {
  return Accepts([&] {
    ModelConfig config = ParseModelConfig(input);
    ReadQuantization(input, config);
    CheckConfig(config);
  });
}

}  // namespace kvlab::fuzz
