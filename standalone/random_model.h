#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/checkpoint/weights.h"

namespace kvlab {

inline constexpr std::array kPublishedShapes = {"qwen3.5-4b", "qwen3.5-35b-a3b", "gemma-4-31b",
                                                "gpt-oss-20b"};

// Returns the configuration of one of kPublishedShapes. Its vocabulary, hidden and feed-forward
// sizes and numbers of heads are divided by `scale`: 1, 2, 4, 8 or 16. If `layers` is not 0, the
// model has only that many layers.
ModelConfig PublishedShape(std::string_view name, int scale = 1, int layers = 0);
inline ModelConfig Qwen35Shape(int scale) { return PublishedShape(kPublishedShapes[0], scale); }

// A model with seeded random weights, for timing. Its weights are bf16, except that gpt-oss's
// experts are MXFP4, and other linear layers are NF4 if `format` says so. All tensors of one format
// point to the same bytes, so the model takes little more memory than its largest tensor, the
// embedding matrix.
class RandomModel final : public WeightSource {
 public:
  // `config` must come from PublishedShape().
  RandomModel(ModelConfig config, Weights format);

  const ModelConfig& config() const override { return config_; }
  Weights format() const override { return format_; }
  StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override;
  StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override;

 private:
  ModelConfig config_;
  Weights format_;
  std::vector<uint16_t> halves_;
  std::vector<uint8_t> codes_;
  std::vector<float> absmax_;
  std::vector<uint8_t> exponents_;
  std::vector<float> ones_;
};

}  // namespace kvlab
