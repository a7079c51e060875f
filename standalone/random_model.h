#pragma once

#include <cstdint>
#include <vector>

#include "engine/checkpoint/weights.h"

namespace kvlab {

// The shape of Qwen3.5-4B, with each width and count of heads divided by `scale`: 1, 2, 4, 8 or 16.
ModelConfig Qwen35Shape(int scale);

// Seeded random weights, for timing: NF4 in the linear layers and bf16 elsewhere. All tensors of a
// kind start at the same memory, so the host holds little more than the embeddings.
class RandomModel final : public WeightSource {
 public:
  // The embeddings are its largest tensor, and the first MLP's are its largest linear ones.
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
