#include "standalone/random_model.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "worker/model/layer_weights.h"
#include "worker/quant/half.h"

namespace kvlab {
namespace {

constexpr float kDeviation = 0.02F;
// A prime, so that no two rows of a tensor are alike.
constexpr int64_t kPeriod = 1'000'003;

template <typename T, typename Draw>
std::vector<T> Repeated(int64_t count, const Draw& draw) {
  std::vector<T> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = i < kPeriod ? draw() : values[i - kPeriod];
  return values;
}

int64_t LargestLinear(const ModelConfig& config) {
  int64_t largest = 0;
  Arena counter;
  for (int layer = 0; layer < std::ssize(config.layers); ++layer) {
    const LayerWeights weights(counter, config, Type::kBf16, layer);
    for (const MatrixPart& part : weights.matrices) {
      largest = std::max(largest, part.target.rows * part.target.cols);
    }
  }
  return largest;
}

}  // namespace

ModelConfig Qwen35Shape(int scale) {
  ModelConfig config{.architecture = "qwen3_5",
                     .vocab = 248320 / scale,
                     .max_positions = 262144,
                     .hidden = 2560 / scale,
                     .intermediate = 9216 / scale,
                     .heads = 16 / scale,
                     .kv_heads = std::max(1, 4 / scale),
                     .head_dim = 256,
                     .qk_norm = true,
                     .attention_gate = true,
                     .delta_net = {16 / scale, 32 / scale, 128, 128, 4},
                     .norm_epsilon = 1e-6F,
                     .norm_adds_one = true,
                     .tied_head = true};
  for (int layer = 0; layer < 32; ++layer) {
    config.layers.push_back(layer % 4 == 3 ? Mixer::kAttention : Mixer::kDeltaNet);
  }
  for (int pair = 0; pair < 32; ++pair) {
    config.rope_frequencies.push_back(std::pow(1e7F, static_cast<float>(-pair) / 32));
  }
  return config;
}

RandomModel::RandomModel(ModelConfig config) : config_(std::move(config)) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, kDeviation);
  const int64_t linear = LargestLinear(config_);
  halves_ = Repeated<uint16_t>(std::max(linear, config_.vocab * config_.hidden),
                               [&] { return FloatToBf16(normal(random)); });
  codes_ = Repeated<uint8_t>(linear / 2 + 1, [&] { return static_cast<uint8_t>(random()); });
  absmax_.assign(linear / kNf4Block + 1, 2 * kDeviation);
}

StoredMatrix RandomModel::Tensor(const std::string& /*name*/, int64_t rows, int64_t cols) {
  return {Encoding::kBf16, rows, cols, halves_.data()};
}

StoredMatrix RandomModel::Linear(const std::string& /*name*/, int64_t rows, int64_t cols) {
  return {Encoding::kNf4, rows, cols, codes_.data(), absmax_.data()};
}

}  // namespace kvlab
