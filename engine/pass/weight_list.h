#pragma once

#include <string>
#include <vector>

#include "engine/pass/workspace.h"

namespace kvlab {

// A linear module, or several that read the same input, stacked so that they take one product.
struct Linear {
  Matrix weight;  // [outputs, inputs]
  const float* bias = nullptr;

  // out = x w' + bias, or out += that.
  void Project(Backend& backend, const Matrix& x, bool accumulate, const Matrix& out) const;
  // Adds the projection to `residual`, after an RMSNorm unless `norm` is null. It overwrites the
  // result of Workspace::Normalize(), so `x` must not be that.
  void AddTo(Workspace& workspace, const Matrix& x, const float* norm,
             const Matrix& residual) const;
  double Flops(int64_t tokens) const {
    return 2.0 * static_cast<double>(tokens) * static_cast<double>(weight.rows * weight.cols);
  }
};

// Reserves room in an arena for each tensor that a block asks for, and later loads them all.
class WeightList {
 public:
  enum class Kind {
    kLinear,  // NAME.weight and NAME.bias
    kRouter,  // The same, but it is never converted to NF4.
    kBare,    // NAME and NAME_bias
  };

  struct Module {
    std::string name;
    int64_t outputs;
    Kind kind = Kind::kLinear;
    TensorPart part = {};
  };

  // `prefix` comes before every name that does not start with "/". `config` must outlive it.
  WeightList(const Arena& arena, const ModelConfig& config, Type type, std::string prefix);

  const ModelConfig& config() const { return *config_; }
  int hidden() const { return config_->hidden; }
  const std::string& prefix() const { return prefix_; }

  Linear Stack(const std::vector<Module>& modules, int64_t inputs, bool biased = false);
  // These four give fp32 arrays. Tensor() transposes what it reads.
  const float* Tensor(const std::string& name, int64_t rows, int64_t cols = 1, float factor = 1);
  const float* Norm(const std::string& module, int64_t size, float factor = 1);
  // Null unless the model has norms on its blocks' outputs.
  const float* OutputNorm(const std::string& module);
  const float* Constants(std::vector<float> values);

  int64_t bytes() const { return arena_.used(); }
  int64_t StagingBytes(const PassShape& shape) const;

  // Refuses a model that lacks a tensor or has one of the wrong shape, without reading any. Returns
  // the bytes of one weight in the widest matrix.
  int64_t Check(WeightSource& model) const;
  // Starts uploading the matrices. The device may still be busy with the layer before.
  void Stage(Workspace& workspace);
  // Dequantizes the weights into the arena, over what it held. Call Stage() first.
  void Load(Workspace& workspace) const;

 private:
  struct MatrixPart {
    std::string name;
    Matrix target;
    TensorPart part;
    bool linear = true;
    StoredMatrix staged;
  };

  struct VectorPart {
    std::string name;  // If empty, nothing is read and `constants` are the values.
    int64_t rows = 0;
    int64_t cols = 1;
    float offset = 0;  // Added to every value.
    float factor = 1;  // Multiplies the sum.
    TensorPart part;
    float* target = nullptr;
    std::vector<float> constants;
  };

  std::string FullName(const std::string& name) const {
    return name.starts_with('/') ? name.substr(1) : prefix_ + name;
  }
  const float* Add(VectorPart part);

  Arena arena_;
  Type type_;
  const ModelConfig* config_;
  std::string prefix_;
  std::vector<MatrixPart> matrices_;
  std::vector<VectorPart> vectors_;
};

// Starts uploading a matrix, and returns what Backend::Decode() takes.
StoredMatrix StageMatrix(Backend& backend, const StoredMatrix& host, Arena& staging);

// The most that StageMatrix() takes for so many weights.
int64_t StagedBytes(const PassShape& shape, int64_t weights);

}  // namespace kvlab
