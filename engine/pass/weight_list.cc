#include "engine/pass/weight_list.h"

namespace kvlab {

void Linear::Project(Backend& backend, const Matrix& x, bool accumulate, const Matrix& out) const {
  backend.MatMul(x, weight, accumulate, out);
  if (bias != nullptr) backend.AddBias(bias, out);
}

void Linear::AddTo(Workspace& workspace, const Matrix& x, const float* norm,
                   const Matrix& residual) const {
  if (norm == nullptr) return Project(workspace.backend(), x, true, residual);
  const Matrix out = workspace.NormedRoom(x.rows);
  Project(workspace.backend(), x, false, out);
  workspace.backend().AddRows(workspace.Normalize(out, norm), nullptr, nullptr, residual);
}

WeightList::WeightList(const Arena& arena, const ModelConfig& config, Type type, std::string prefix)
    : arena_(arena), type_(type), config_(&config), prefix_(std::move(prefix)) {}

Linear WeightList::Stack(const std::vector<Module>& modules, int64_t inputs, bool biased) {
  int64_t outputs = 0;
  for (const Module& module : modules) outputs += module.outputs;
  const Matrix weight = arena_.TakeMatrix(type_, outputs, inputs);
  float* const bias = biased ? arena_.Take<float>(outputs) : nullptr;
  int64_t row = 0;
  for (auto [name, count, kind, part] : modules) {
    const bool bare = kind == Kind::kBare;
    matrices_.push_back({FullName(name) + (bare ? "" : ".weight"), weight.Rows(row, count), part,
                         kind != Kind::kRouter});
    part.transposed = false;
    if (biased) {
      vectors_.push_back({.name = FullName(name) + (bare ? "_bias" : ".bias"),
                          .rows = count,
                          .part = part,
                          .target = bias == nullptr ? nullptr : bias + row});
    }
    row += count;
  }
  return {weight, bias};
}

const float* WeightList::Tensor(const std::string& name, int64_t rows, int64_t cols, float factor) {
  return Add({FullName(name), rows, cols, 0, factor});
}

const float* WeightList::Norm(const std::string& module, int64_t size, float factor) {
  return Add({FullName(module) + ".weight", size, 1, config_->norm_adds_one ? 1.0F : 0.0F, factor});
}

const float* WeightList::OutputNorm(const std::string& module) {
  return config_->output_norms ? Norm(module, hidden()) : nullptr;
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
    const StoredMatrix matrix =
        model.Tensor(part.name, part.target.rows, part.target.cols, part.part);
    widest = std::max(widest, matrix.bytes() / matrix.size());
  }
  for (const VectorPart& part : vectors_) {
    if (!part.name.empty()) model.Tensor(part.name, part.rows, part.cols, part.part);
  }
  return widest;
}

void WeightList::Stage(Workspace& workspace) {
  Arena staging = workspace.staging_arena();
  WeightSource& model = workspace.model();
  for (auto& [name, target, part, linear, staged] : matrices_) {
    const StoredMatrix host = linear ? model.Linear(name, target.rows, target.cols, part)
                                     : model.Tensor(name, target.rows, target.cols, part);
    staged = StageMatrix(workspace.backend(), host, staging);
    workspace.device().keep_alive();  // Converting a matrix to NF4 can take long.
  }
}

void WeightList::Load(Workspace& workspace) const {
  for (const VectorPart& part : vectors_) {
    std::vector<float> values = part.constants;
    values.resize(part.rows * part.cols, part.offset);
    if (!part.name.empty()) {
      std::vector<float> room;
      const StoredMatrix stored =
          workspace.model().Tensor(part.name, part.rows, part.cols, part.part).WithData(room);
      for (int64_t row = 0; row < part.rows; ++row) {
        for (int i = 0; i < part.cols; ++i) values[i * part.rows + row] += WeightAt(stored, row, i);
      }
    }
    for (float& value : values) value *= part.factor;
    UploadAll(workspace.backend(), values, part.target);
  }
  for (const MatrixPart& part : matrices_) workspace.backend().Decode(part.staged, part.target);
}

StoredMatrix StageMatrix(Backend& backend, const StoredMatrix& host, Arena& staging) {
  const auto stage = [&](const void* data, int64_t bytes) {
    return backend.Stage(data, bytes, staging.TakeBytes(bytes));
  };
  // On a CPU there is nothing to upload, and Backend::Decode() runs the matrix's decoder itself.
  if (host.decoder != nullptr && !backend.traits().discrete) return host;
  std::vector<float> room;
  StoredMatrix staged = host.WithData(room);
  staged.data = stage(staged.data, host.bytes());
  if (host.quantized()) staged.scales = stage(host.scales, host.scale_bytes());
  return staged;
}

int64_t StagedBytes(const PassShape& shape, int64_t weights) {
  // A quantized matrix with its scales fits in 16 bits per weight. The scales are a separate array,
  // though, so allow for aligning it.
  const int64_t bytes = AlignUp(weights * shape.stored_weight_bytes) + kBufferAlignment;
  return shape.backend.discrete ? bytes : 0;
}

}  // namespace kvlab
