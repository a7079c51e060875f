#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "engine/backend/backend.h"

namespace kvlab {

// What a case gave. Errors are judged against the largest magnitude in each row.
struct TrialOutput {
  int64_t cols = 0;
  std::vector<double> values;
};

// One run of a case on one backend. It makes the same seeded inputs on every backend.
class Trial {
 public:
  // Inputs are rounded to `rounding`, the type of the backend under test.
  Trial(Backend& backend, Type rounding) : backend_(backend), rounding_(rounding) {}

  Backend& backend() const { return backend_; }

  // Normally distributed, and not rounded.
  std::vector<float> Values(int64_t count, float scale = 1);

  // A group below `groups` for each of `count` rows. The low ones are crowded, and some are empty.
  std::vector<int32_t> UnevenGroups(int64_t count, int groups);

  // A matrix with `gap` NaNs before each row, so that a stray read or write shows. It is of the
  // backend's type unless `type` says otherwise.
  Matrix Input(std::vector<float> values, int64_t cols, int gap, std::optional<Type> type = {});
  Matrix Random(int64_t rows, int64_t cols, int gap, float scale = 1,
                std::optional<Type> type = {}) {
    return Input(Values(rows * cols, scale), cols, gap, type);
  }
  // All NaN: for an output whose earlier contents must not matter.
  Matrix Blank(int64_t rows, int64_t cols, int gap, std::optional<Type> type = {}) {
    return Input(std::vector<float>(rows * cols, NAN), cols, gap, type);
  }

  void* Bytes(int64_t count);

  template <typename T>
  T* Array(const std::vector<T>& values) {
    auto* array = static_cast<T*>(Bytes(static_cast<int64_t>(values.size() * sizeof(T))));
    UploadAll(backend_, values, array);
    return array;
  }

  // `x` came from Input(); its gaps are compared too.
  void Compare(const Matrix& x);
  void Compare(TrialOutput output) { outputs_.push_back(std::move(output)); }
  // Has `write` fill an array of `count`, and compares it and the element after it.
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
  kExact,    // The same bits.
  kFp32,     // Whatever the backend's type.
  kRounded,  // That of the backend's type.
};

struct OperationCase {
  std::string operation;
  std::string variant;
  Accuracy accuracy = Accuracy::kRounded;
  std::function<void(Trial&)> run;
  std::optional<FastKernel> kernel;  // The one that these sizes select.
  bool for_kernel_only = false;      // It is slow, and tells nothing new of the plain kernels.
};

// Whether a grid takes any bits, groups and dictionary. Such grids take the kernels through every
// shape, so the others, which run in the same kernels, need only a few cases of their arithmetic.
bool TakesAnySettings(const GridInfo& grid);

// kAttention at the head sizes that it has.
inline std::optional<FastKernel> AttentionKernelFor(int dim) {
  return dim == 64 || dim == 128 || dim == 256 ? std::optional(FastKernel::kAttention)
                                               : std::nullopt;
}

// Sizes straddle vectors, warps and tiles, and views are both aligned and not.
void AddAttentionCases(std::vector<OperationCase>& cases);
void AddDeltaNetCases(std::vector<OperationCase>& cases);
void AddElementCases(std::vector<OperationCase>& cases);
void AddExpertCases(std::vector<OperationCase>& cases);
void AddGroupingCases(std::vector<OperationCase>& cases);
void AddLedgerTieCases(std::vector<OperationCase>& cases);
void AddMixerCases(std::vector<OperationCase>& cases);
void AddQuantizerCases(std::vector<OperationCase>& cases);
void AddReceivedCases(std::vector<OperationCase>& cases);

}  // namespace kvlab
