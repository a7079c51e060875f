#pragma once

#include <cstdint>
#include <vector>

#include "engine/checkpoint/weights.h"

namespace kvlab {

// The shape of Qwen3.5-4B, with each width and count of heads divided by `scale`: 1, 2, 4, 8 or 16.
ModelConfig Qwen35Shape(int scale);

// A model with seeded random weights, for timing. Linear layers are in NF4 and the rest in bf16.
// All tensors of one format share a buffer, so it takes little more memory than its embeddings.
class RandomModel final : public WeightSource {
 public:
  // In `config`, no tensor may be larger than the embeddings, and no linear layer's matrix may be
  // larger than the first layer's feed-forward matrices.
  explicit RandomModel(ModelConfig config);

  const ModelConfig& config() const override { return config_; }
  StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override;
  StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override;

 private:
  ModelConfig config_;
  std::vector<uint16_t> halves_;
  std::vector<uint8_t> codes_;
  std::vector<float> absmax_;
};

}  // namespace kvlab
