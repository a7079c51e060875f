#pragma once

#include "engine/checkpoint/encoding.h"
#include "engine/quant/stored_weights.h"

namespace kvlab {

// Serves every tensor of another model, embeddings and norms included, through a RowDecoder, as an
// encoding with no kernel would. Its figures must equal that model's bit for bit.
class HostDecodedModel final : public WeightSource, private WeightEncoding {
 public:
  explicit HostDecodedModel(WeightSource& model) : model_(model) {}

  const ModelConfig& config() const override { return model_.config(); }
  bool Has(const std::string& name) const override { return model_.Has(name); }

  StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    return Wrap({name, rows, cols, part}, model_.Tensor(name, rows, cols, part));
  }
  StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    return Wrap({name, rows, cols, part}, model_.Linear(name, rows, cols, part));
  }

 private:
  bool Holds(const TensorStore& /*store*/, const std::string& /*name*/) const override {
    return false;
  }
  StoredMatrix Read(TensorStore& /*store*/, const MatrixRequest& /*request*/) override {
    return {};
  }

  StoredMatrix Wrap(const MatrixRequest& request, const StoredMatrix& stored) {
    return DecodedOnHost(request, [stored](int64_t row, float* out) {
      for (int col = 0; col < stored.cols; ++col) out[col] = WeightAt(stored, row, col);
    });
  }

  WeightSource& model_;
};

}  // namespace kvlab
