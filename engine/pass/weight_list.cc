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
  workspace.backend().AddRmsNorm(out, norm, workspace.config().norm_epsilon, residual);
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
  for (const VectorPart& part : vectors_)
    bytes += shape.backend.discrete ? AlignUp(part.rows * part.cols * SizeOf(Type::kF32)) : 0;
  return bytes;
}

void WeightList::Check(WeightSource& model, WeightTally& tally) const {
  for (const MatrixPart& part : matrices_)
    tally.AddMatrix(model.Tensor(part.name, part.target.rows, part.target.cols, part.part),
                    part.linear);
  for (const VectorPart& part : vectors_) {
    if (!part.name.empty()) model.Tensor(part.name, part.rows, part.cols, part.part);
    tally.AddVector(part.rows * part.cols);
  }
}

StoredMatrix WeightList::Compute(WeightSource& model, VectorPart& part) {
  std::vector<float>& values = part.values = part.constants;
  values.resize(part.rows * part.cols, part.offset);
  if (!part.name.empty()) {
    std::vector<float> room;
    const StoredMatrix stored =
        model.Tensor(part.name, part.rows, part.cols, part.part).WithData(room);
    for (int64_t row = 0; row < part.rows; ++row) {
      for (int i = 0; i < part.cols; ++i) values[i * part.rows + row] += WeightAt(stored, row, i);
    }
  }
  for (float& value : values) value *= part.factor;
  return {Encoding::kF32, 1, std::ssize(values), values.data()};
}

void WeightList::Stage(Workspace& workspace) {
  Arena staging = workspace.staging_arena();
  WeightSource& model = workspace.model();
  const auto stage = [&](const std::string& name, int index, const auto& read) {
    return workspace.resident() != nullptr ? workspace.resident()->Find(name, index, read)
                                           : StageMatrix(workspace.backend(), read(), staging);
  };
  for (MatrixPart& one : matrices_) {
    one.staged = stage(one.name, one.part.index, [&] {
      workspace.device().keep_alive();  // Converting a matrix to NF4 can take long.
      return one.linear ? model.Linear(one.name, one.target.rows, one.target.cols, one.part)
                        : model.Tensor(one.name, one.target.rows, one.target.cols, one.part);
    });
  }
  // Constants have no name, so each is identified by `prefix_` and its index among the constants.
  for (int place = 0; VectorPart & one : vectors_) {
    const auto read = [&] { return Compute(model, one); };
    one.staged =
        one.name.empty() ? stage(prefix_, place++, read) : stage(one.name, one.part.index, read);
  }
}

void WeightList::Load(Workspace& workspace) const {
  std::vector<Decoding> decodings;
  decodings.reserve(matrices_.size() + vectors_.size());
  for (const MatrixPart& part : matrices_) decodings.push_back({part.staged, part.target});
  for (const VectorPart& part : vectors_) {
    const int64_t count = part.staged.cols;
    if (count > 0) decodings.push_back({part.staged, {part.target, Type::kF32, 1, count, count}});
  }
  workspace.backend().DecodeAll(decodings);
}

int64_t StagedBytes(const PassShape& shape, int64_t weights) {
  // A quantized matrix with its scales fits in 16 bits per weight. The scales are a separate array,
  // though, so allow for aligning it.
  const int64_t bytes = AlignUp(weights * shape.stored_weight_bytes) + kBufferAlignment;
  return shape.backend.discrete ? bytes : 0;
}

}  // namespace kvlab
