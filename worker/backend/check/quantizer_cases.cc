#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/bits.h"
#include "worker/backend/check/trial.h"

namespace kvlab {
namespace {

constexpr int kLargestHead = 4096;

// The first vectors are the awkward ones: zero, constant, past fp16's range, below its normal
// range, and full of ties.
Matrix Vectors(Trial& trial, int dim) {
  const int vectors = dim < kLargestHead ? 70 : 7;
  std::vector<float> values = trial.Values(vectors * dim);
  for (int i = 0; i < dim; ++i) {
    values[i] = 0;
    values[dim + i] = -1.5F;
    values[2 * dim + i] *= 125000;
    values[3 * dim + i] *= 1e-6F;
    values[4 * dim + i] = std::round(values[4 * dim + i] * 2) / 2;
  }
  return trial.Input(values, dim, dim % 3, Type::kF32);
}

void CodeRows(Trial& trial, const Codec& codec, int dim) {
  const std::vector<GroupExtent> groups = GroupLayout(codec, dim);
  std::vector<float> dictionary = trial.Values(21, 0.5F);
  std::ranges::transform(dictionary, dictionary.begin(), RoundToFp16);
  dictionary[3] = 0;
  const Matrix x = Vectors(trial, dim);
  trial.backend().CodeRows(
      {GridIndex(codec.grid), codec.outliers, trial.Array(groups), static_cast<int>(groups.size()),
       trial.Array(dictionary), static_cast<int>(dictionary.size())},
      x);
  trial.Compare(x);
}

}  // namespace

void AddQuantizerCases(std::vector<OperationCase>& cases) {
  for (const int dim : {2, 7, 64, 80, 96, 192, 256, kLargestHead}) {
    cases.push_back({"Hadamard", fmt::format("{}", dim), Accuracy::kExact, [dim](Trial& trial) {
                       const Matrix x = Vectors(trial, dim);
                       trial.backend().Hadamard(x);
                       trial.Compare(x);
                     }});
  }
  for (const GridInfo& grid : Grids()) {
    for (auto [dim, codec] :
         {std::pair(256, Codec{.bits = 4, .group = 32}),
          {80, {.bits = 1, .group = 15}},
          {7, {.bits = 3, .group = 2}},
          {kLargestHead, {.bits = 3, .group = 24}},
          {96, {.bits = 8, .group = 128}},
          {192, {.bits = 2, .group = 128, .outliers = 2, .boost = 0.3, .boost_bits = 3}}}) {
      codec.grid = grid.name;
      cases.push_back({"CodeRows", fmt::format("{} {} bits {}", grid.name, codec.bits, dim),
                       Accuracy::kExact,
                       [codec = codec, dim = dim](Trial& trial) { CodeRows(trial, codec, dim); }});
    }
  }
}

}  // namespace kvlab
