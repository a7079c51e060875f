#include "engine/pass/weight_list.h"

#include "engine/backend/formulas.h"

namespace kvlab {

void Linear::Project(Backend& backend, const Matrix& x, bool accumulate, const Matrix& out) const {
  backend.MatMul(x, weight, accumulate, out);
  if (bias != nullptr) backend.AddBias(bias, out);
}

WeightList::WeightList(const Arena& arena, const ModelConfig& config, Type type, std::string prefix)
    : arena_(arena),
      type_(type),
      hidden_(config.hidden),
      norm_offset_(config.norm_adds_one ? 1 : 0),
      prefix_(std::move(prefix)) {}

Linear WeightList::Stack(const std::vector<Module>& modules, int64_t inputs, bool biased) {
  int64_t outputs = 0;
  for (const Module& module : modules) outputs += module.outputs;
  const Matrix weight = arena_.TakeMatrix(type_, outputs, inputs);
  float* const bias = biased ? arena_.Take<float>(outputs) : nullptr;
  int64_t row = 0;
  for (const auto& [name, count] : modules) {
    matrices_.push_back({prefix_ + name + ".weight", weight.Rows(row, count)});
    if (biased) {
      vectors_.push_back(
          {prefix_ + name + ".bias", count, 1, 0, bias == nullptr ? nullptr : bias + row});
    }
    row += count;
  }
  return {weight, bias};
}

const float* WeightList::Tensor(const std::string& name, int64_t rows, int64_t cols) {
  return Add({prefix_ + name, rows, cols});
}

const float* WeightList::Norm(const std::string& module, int64_t size) {
  return Add({prefix_ + module + ".weight", size, 1, norm_offset_});
}

const float* WeightList::Constants(std::vector<float> values) {
  const int64_t count = std::ssize(values);
  return Add({.rows = count, .constants = std::move(values)});
}

const float* WeightList::Add(VectorPart part) {
  part.target = arena_.Take<float>(part.rows * part.cols);
  return vectors_.emplace_back(std::move(part)).target;
}

int64_t WeightList::StagingBytes(const PassShape& shape) const {
  int64_t bytes = 0;
  for (const MatrixPart& part : matrices_)
    bytes += StagedBytes(shape, part.target.rows * part.target.cols);
  return bytes;
}

int64_t WeightList::Check(WeightSource& model) const {
  int64_t widest = 0;
  for (const MatrixPart& part : matrices_) {
    const StoredMatrix matrix = model.Tensor(part.name, part.target.rows, part.target.cols);
    widest = std::max(widest, matrix.bytes() / matrix.size());
  }
  for (const VectorPart& part : vectors_) {
    if (!part.name.empty()) model.Tensor(part.name, part.rows, part.cols);
  }
  return widest;
}

void WeightList::Stage(Workspace& workspace) {
  Arena staging = workspace.staging_arena();
  for (auto& [name, target, staged] : matrices_) {
    const StoredMatrix host = workspace.model().Linear(name, target.rows, target.cols);
    staged = StageMatrix(workspace.backend(), host, staging);
    workspace.KeepAlive();  // The first pass makes the NF4 forms.
  }
  // A card has its copy by now, and would stand idle if Load() had this much to release.
  if (workspace.shape().backend.discrete) workspace.model().ReleasePages();
}

void WeightList::Load(Workspace& workspace) const {
  for (const VectorPart& part : vectors_) {
    std::vector<float> values = part.constants;
    values.resize(part.rows * part.cols, part.offset);
    if (!part.name.empty()) {
      const StoredMatrix stored = workspace.model().Tensor(part.name, part.rows, part.cols);
      for (int64_t i = 0; i < stored.size(); ++i) {
        values[i % part.cols * part.rows + i / part.cols] += StoredWeight(stored, i);
      }
    }
    UploadAll(workspace.backend(), values, part.target);
  }
  for (const MatrixPart& part : matrices_) workspace.backend().Decode(part.staged, part.target);
  workspace.model().ReleasePages();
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

int64_t StagedBytes(const PassShape& shape, int64_t weights) {
  // NF4 is smaller than any tensor it is made from, but aligns two arrays.
  const int64_t bytes = AlignUp(weights * shape.stored_weight_bytes) + kBufferAlignment;
  return shape.backend.discrete ? bytes : 0;
}

}  // namespace kvlab
