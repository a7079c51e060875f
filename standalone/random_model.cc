#include "standalone/random_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "engine/quant/half.h"

namespace kvlab {
namespace {

constexpr float kDeviation = 0.02F;
// No linear layer has more weights than this many times the hidden size.
constexpr int64_t kMostOutputs = 21504;
// The random weights repeat with this period. It is prime so that a tensor's rows all differ.
constexpr int64_t kPeriod = 1'000'003;

template <typename T, typename Draw>
std::vector<T> Repeated(int64_t count, const Draw& draw) {
  std::vector<T> values(count);
  std::generate_n(values.begin(), std::min(count, kPeriod), draw);
  for (int64_t i = kPeriod; i < count; i += kPeriod)
    std::copy_n(values.begin(), std::min(kPeriod, count - i), values.begin() + i);
  return values;
}

}  // namespace

ModelConfig PublishedShape(std::string_view name, int scale, int layers) {
  std::string json;
  const auto set = [&](std::string_view key, const auto& value) {
    json += fmt::format("{}\"{}\": {}", json.empty() ? "{" : ", ", key, value);
  };
  const auto divide = [&](std::initializer_list<std::pair<const char*, int>> sizes, int unit = 1) {
    for (const auto& [key, size] : sizes) set(key, std::max(size / scale / unit, 1) * unit);
  };
  const auto begin = [&](std::string_view family, int all_layers, int vocab, int heads,
                         int kv_heads) {
    set("model_type", fmt::format("\"{}\"", family));
    set("num_hidden_layers", layers > 0 ? layers : all_layers);
    set("max_position_embeddings", 262144);
    divide(
        {{"vocab_size", vocab}, {"num_attention_heads", heads}, {"num_key_value_heads", kv_heads}});
  };
  if (name == "gemma-4-31b") {
    begin("gemma4", 60, 262144, 32, 16);
    divide(
        {{"hidden_size", 5376}, {"intermediate_size", 21504}, {"num_global_key_value_heads", 4}});
    set("attention_k_eq_v", true);
    set("sliding_window", 1024);
    set("hidden_size_per_layer_input", 0);
    set("final_logit_softcapping", 30);
  } else if (name == "gpt-oss-20b") {
    begin("gpt_oss", 24, 201088, 64, 8);
    divide({{"hidden_size", 2880}, {"intermediate_size", 2880}}, kMxfp4Block);
    set("num_local_experts", 32);
  } else {
    if (name == "qwen3.5-4b") {
      begin("qwen3_5", 32, 248320, 16, 4);
      divide({{"hidden_size", 2560}, {"intermediate_size", 9216}});
      set("tie_word_embeddings", true);
    } else {
      begin("qwen3_5_moe", 40, 248320, 16, 2);
      divide({{"hidden_size", 2048},
              {"moe_intermediate_size", 512},
              {"shared_expert_intermediate_size", 512}});
    }
    divide({{"linear_num_key_heads", 16}, {"linear_num_value_heads", 32}});
    set("rope_theta", "1e7");
  }
  return ParseModelConfig(json + "}");
}

RandomModel::RandomModel(ModelConfig config, Weights format)
    : config_(std::move(config)), format_(format), ones_(kMostOutputs, 1) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, kDeviation);
  const int64_t linear = kMostOutputs * config_.hidden;
  halves_ = Repeated<uint16_t>(std::max(config_.vocab * config_.hidden, linear) + kPeriod / 2,
                               [&] { return FloatToBf16(normal(random)); });
  codes_ = Repeated<uint8_t>(linear / 2, [&] { return static_cast<uint8_t>(random()); });
  absmax_.assign(linear / kNf4Block, 2 * kDeviation);
  exponents_.assign(linear / kMxfp4Block, 120);
}

StoredMatrix RandomModel::Tensor(const std::string& name, int64_t rows, int64_t cols,
                                 const TensorPart& part) {
  if (part.transposed) {
    return {.encoding = Encoding::kMxfp4,
            .rows = rows,
            .cols = cols,
            .data = codes_.data(),
            .scales = exponents_.data(),
            .interleaved = part.interleaved};
  }
  // Small random weights in a norm or a layer's scalar would shrink its output to almost nothing,
  // so those weights are set to 1. Two kinds stay small and random: those of a norm that adds 1 to
  // its weights, and those of the queries' norm, because Gemma 4 does not scale its attention
  // scores down.
  const bool adds_one = config_.norm_adds_one && name.find("linear_attn") == std::string::npos;
  const bool factor = name.find("norm") != std::string::npos || name.ends_with("layer_scalar");
  if (factor && !adds_one && !name.ends_with("q_norm.weight"))
    return {Encoding::kF32, rows, cols, ones_.data()};
  return {Encoding::kBf16, rows, cols, &halves_[name == "lm_head.weight" ? kPeriod / 2 : 0]};
}

StoredMatrix RandomModel::Linear(const std::string& name, int64_t rows, int64_t cols,
                                 const TensorPart& part) {
  const StoredMatrix stored = Tensor(name, rows, cols, part);
  if (format_ != Weights::kNf4 || !stored.can_become_nf4()) return stored;
  return {Encoding::kNf4, rows, cols, codes_.data(), absmax_.data()};
}

}  // namespace kvlab
