#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "engine/backend/backend.h"

namespace kvlab {

// One output of a test case, in rows of `cols` numbers. When a backend is checked, each row's error
// is divided by the largest finite magnitude in the reference backend's row.
struct TrialOutput {
  int64_t cols = 0;
  std::vector<double> values;
};

// One run of a test case on one backend. Its seed is fixed, so every backend gets the same inputs.
class Trial {
 public:
  // Inputs are rounded to `rounding`, the type of the backend under test.
  Trial(Backend& backend, Type rounding) : backend_(backend), rounding_(rounding) {}

  Backend& backend() const { return backend_; }

  std::vector<float> Values(int64_t count, float scale = 1);

  // Returns a random group index for each of `count` rows. Low indices are much more likely.
  std::vector<int32_t> UnevenGroups(int64_t count, int groups);

  // Uploads a matrix with `gap` NaNs before each row, so that an out-of-bounds read or write
  // changes the results. The matrix has the backend's type unless `type` is given.
  Matrix Input(std::vector<float> values, int64_t cols, int gap, std::optional<Type> type = {});
  Matrix Random(int64_t rows, int64_t cols, int gap, float scale = 1,
                std::optional<Type> type = {}) {
    return Input(Values(rows * cols, scale), cols, gap, type);
  }
  // Makes a matrix of NaNs, for an output whose earlier contents must not matter.
  Matrix Blank(int64_t rows, int64_t cols, int gap, std::optional<Type> type = {}) {
    return Input(std::vector<float>(rows * cols, NAN), cols, gap, type);
  }

  void* Bytes(int64_t count);
  const void* Stage(const void* host, int64_t bytes) {
    return backend_.Stage(host, bytes, Bytes(bytes));
  }

  template <typename T>
  T* Array(const std::vector<T>& values) {
    auto* array = static_cast<T*>(Bytes(static_cast<int64_t>(values.size() * sizeof(T))));
    UploadAll(backend_, values, array);
    return array;
  }

  // These record outputs, to be compared between backends. A matrix must come from Input(),
  // Random() or Blank(). The NaNs that they put before each row are compared too, to catch
  // out-of-bounds writes.
  void CompareMatrices(std::initializer_list<Matrix> matrices);
  void Compare(TrialOutput output) { outputs_.push_back(std::move(output)); }
  // Records the `count` indices that `write` produces, and one more element to catch an overrun.
  void CompareIndices(int64_t count, const std::function<void(int32_t*)>& write);

  const std::vector<TrialOutput>& outputs() const { return outputs_; }

 private:
  Backend& backend_;
  Type rounding_;
  std::mt19937 random_{1};
  std::vector<Buffer> buffers_;
  std::vector<TrialOutput> outputs_;
};

enum class Accuracy {
  kExact,      // The results must be equal.
  kFp32,       // They may differ by fp32's rounding.
  kRounded,    // They may differ by bf16's rounding, if the backend uses bf16.
  kBf16OnGpu,  // They may differ by bf16's rounding on a GPU, whatever type it uses.
};

struct OperationCase {
  std::string operation;
  std::string variant;
  Accuracy accuracy = Accuracy::kRounded;
  std::function<void(Trial&)> run;
  std::optional<FastKernel> kernel;  // The optional CUDA kernel that this case runs, if any.
  bool for_kernel_only = false;      // The case is slow, and is useful only for testing `kernel`.
};

template <typename Run, typename... Arguments>
OperationCase& AddCase(std::vector<OperationCase>& cases, const char* operation,
                       std::string variant, Accuracy accuracy, Run run, Arguments... arguments) {
  cases.push_back(
      {operation, std::move(variant), accuracy, [=](Trial& trial) { run(trial, arguments...); }});
  return cases.back();
}

// Each function appends test cases. Their sizes lie both below and above the widths of SIMD
// vectors, CUDA warps and tiles, and they use both aligned and unaligned views.
void AddAttentionCases(std::vector<OperationCase>& cases);
void AddDeltaNetCases(std::vector<OperationCase>& cases);
void AddDeltaRuleCases(std::vector<OperationCase>& cases);
void AddElementCases(std::vector<OperationCase>& cases);
void AddExpertCases(std::vector<OperationCase>& cases);
void AddGroupingCases(std::vector<OperationCase>& cases);
void AddPackingCases(std::vector<OperationCase>& cases);
void AddQuantizerCases(std::vector<OperationCase>& cases);

}  // namespace kvlab
