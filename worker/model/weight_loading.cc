#include "worker/model/weight_loading.h"

#include "worker/backend/formulas.h"

namespace kvlab {
namespace {

LayerWeights LayOutLayer(const Workspace& workspace, int layer) {
  return LayOut<LayerWeights>(workspace.weights_arena(), workspace.config(),
                              workspace.shape().type(), layer);
}

}  // namespace

int64_t CheckTensors(WeightSource& model) {
  const ModelConfig& config = model.config();
  int64_t widest = 0;
  const auto check_matrix = [&](const std::string& name, int64_t rows, int64_t cols) {
    const StoredMatrix matrix = model.Tensor(name, rows, cols);
    widest = std::max(widest, matrix.bytes() / matrix.size());
  };
  const auto check_vector = [&](const VectorPart& part) {
    if (!part.name.empty()) model.Tensor(part.name, part.rows, part.cols);
  };
  Arena counter;
  check_matrix(kEmbeddingName, config.vocab, config.hidden);
  for (int layer = 0; layer < std::ssize(config.layers); ++layer) {
    const LayerWeights weights(counter, config, Type::kF32, layer);
    for (const auto& [name, target] : weights.matrices)
      check_matrix(name, target.rows, target.cols);
    for (const VectorPart& part : weights.vectors) check_vector(part);
  }
  check_vector(FinalNormPart(counter, config));
  check_matrix(OutputHeadName(config), config.vocab, config.hidden);
  return widest;
}

StoredMatrix StageMatrix(Backend& backend, const StoredMatrix& host, Arena& staging) {
  const auto stage = [&](const void* data, int64_t bytes) {
    return backend.Stage(data, bytes, staging.TakeBytes(bytes));
  };
  StoredMatrix staged = host;
  staged.data = stage(host.data, host.bytes());
  if (host.encoding == Encoding::kNf4) {
    staged.absmax = static_cast<const float*>(stage(host.absmax, host.blocks() * 4));
  }
  return staged;
}

int64_t StagingBytes(const PassShape& shape, int64_t weights) {
  // NF4 is smaller than any tensor it is made from, but aligns two arrays.
  const int64_t bytes = AlignUp(weights * shape.stored_weight_bytes) + kBufferAlignment;
  return shape.backend.discrete ? bytes : 0;
}

void LoadVector(Workspace& workspace, const VectorPart& part) {
  std::vector<float> values(part.rows * part.cols, part.offset);
  if (!part.name.empty()) {
    const StoredMatrix stored = workspace.model().Tensor(part.name, part.rows, part.cols);
    for (int64_t i = 0; i < stored.size(); ++i) {
      values[i % part.cols * part.rows + i / part.cols] += StoredWeight(stored, i);
    }
  }
  UploadAll(workspace.backend(), values, part.target);
}

StagedLayer::StagedLayer(Workspace& workspace, int layer) : workspace_(&workspace), layer_(layer) {
  Arena staging = workspace.staging_arena();
  const LayerWeights weights = LayOutLayer(workspace, layer);
  for (const auto& [name, target] : weights.matrices) {
    const StoredMatrix host = workspace.model().Linear(name, target.rows, target.cols);
    matrices_.push_back(StageMatrix(workspace.backend(), host, staging));
    workspace.KeepAlive();  // The first pass makes the NF4 forms.
  }
  // A card has its copy by now, and would stand idle if Load() had this much to release.
  if (workspace.shape().backend.discrete) workspace.model().ReleasePages();
}

LayerWeights StagedLayer::Load() const {
  LayerWeights weights = LayOutLayer(*workspace_, layer_);
  for (const VectorPart& part : weights.vectors) LoadVector(*workspace_, part);
  for (size_t i = 0; i < matrices_.size(); ++i) {
    workspace_->backend().Decode(matrices_[i], weights.matrices[i].target);
  }
  workspace_->model().ReleasePages();
  return weights;
}

void Project(Backend& backend, const Matrix& x, const Linear& linear, bool accumulate,
             const Matrix& out) {
  backend.MatMul(x, linear.weight, accumulate, out);
  if (linear.bias != nullptr) backend.AddBias(linear.bias, out);
}

}  // namespace kvlab
