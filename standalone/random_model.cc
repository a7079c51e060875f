#include "standalone/random_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "engine/quant/half.h"

namespace kvlab {
namespace {

constexpr float kDeviation = 0.02F;
// The random weights repeat with this period. It is prime so that a tensor's rows all differ.
constexpr int64_t kPeriod = 1'000'003;

template <typename T, typename Draw>
std::vector<T> Repeated(int64_t count, const Draw& draw) {
  std::vector<T> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = i < kPeriod ? draw() : values[i - kPeriod];
  return values;
}

}  // namespace

ModelConfig Qwen35Shape(int scale) {
  return ParseModelConfig(fmt::format(
      R"({{"model_type": "qwen3_5", "tie_word_embeddings": true, "rope_theta": 1e7,
           "max_position_embeddings": 262144, "vocab_size": {}, "hidden_size": {},
           "intermediate_size": {}, "num_attention_heads": {}, "num_key_value_heads": {},
           "linear_num_key_heads": {}, "linear_num_value_heads": {}}})",
      248320 / scale, 2560 / scale, 9216 / scale, 16 / scale, std::max(1, 4 / scale), 16 / scale,
      32 / scale));
}

RandomModel::RandomModel(ModelConfig config) : config_(std::move(config)) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, kDeviation);
  const int64_t linear = int64_t{config_.hidden} * config_.layers[0].feed_forward.width;
  halves_ = Repeated<uint16_t>(config_.vocab * config_.hidden,
                               [&] { return FloatToBf16(normal(random)); });
  codes_ = Repeated<uint8_t>(linear / 2 + 1, [&] { return static_cast<uint8_t>(random()); });
  absmax_.assign(linear / kNf4Block + 1, 2 * kDeviation);
}

StoredMatrix RandomModel::Tensor(const std::string& /*name*/, int64_t rows, int64_t cols,
                                 const TensorPart& /*part*/) {
  return {Encoding::kBf16, rows, cols, halves_.data()};
}

StoredMatrix RandomModel::Linear(const std::string& /*name*/, int64_t rows, int64_t cols,
                                 const TensorPart& /*part*/) {
  return {Encoding::kNf4, rows, cols, codes_.data(), absmax_.data()};
}

}  // namespace kvlab
