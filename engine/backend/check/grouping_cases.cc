#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "engine/backend/check/trial.h"

namespace kvlab {
namespace {

void CopyRows(Trial& trial, int cols) {
  const std::vector<int32_t> rows = {69, 0, 33, 34, 5, 68, 17};
  for (const std::optional<Type> type : {std::optional<Type>(), std::optional(Type::kF32)}) {
    const Matrix from = trial.Random(70, cols, cols % 4, 1, type);
    const Matrix to = trial.Random(70, cols, 2 * (cols % 4), 1, type);
    trial.backend().CopyRows(from, trial.Array(rows), std::ssize(rows), to);
    trial.CompareMatrices({to});
  }
}

void SignGroups(Trial& trial, int rows, int dim, int bits) {
  std::vector<float> values = trial.Values(rows * dim);
  // Rounding produces both +0 and -0, and SignGroups() must treat neither as positive.
  for (float& value : values) value = std::round(value);
  const Matrix x = trial.Input(values, dim, dim % 3, Type::kF32);
  trial.CompareIndices(rows, [&](int32_t* groups) { trial.backend().SignGroups(x, bits, groups); });
}

// Tests ties. The last centroid is a copy of the first, and the second is the first reversed. Every
// third key is constant, so only rounding decides which of the first two centroids is nearer.
void NearestCentroids(Trial& trial, int rows, int dim, int count) {
  std::vector<float> points = trial.Values(count * dim);
  for (int i = 0; i < dim; ++i) points[i] /= 2;
  if (count > 2) {
    std::reverse_copy(points.begin(), points.begin() + dim, points.begin() + dim);
    std::copy_n(points.begin(), dim, points.end() - dim);
  }
  std::vector<float> keys = trial.Values(rows * dim);
  for (int row = 0; row < rows; ++row) {
    float* key = &keys[row * dim];
    if (row % 3 == 0) std::fill_n(key, dim, key[0] / 8);
    if (row % 3 != 1) continue;
    const float* near = &points[(count - 1 - row / 3 * 7 % count) * dim];
    for (int i = 0; i < dim; ++i) key[i] = near[i] + key[i] / 64;
  }
  const Matrix x = trial.Input(keys, dim, dim % 3, Type::kF32);
  const Matrix centroids = trial.Input(points, dim, dim % 5, Type::kF32);
  trial.CompareIndices(
      rows, [&](int32_t* groups) { trial.backend().NearestCentroids(x, centroids, groups); });
}

// Tests extreme attention scores. Row 0's are so low that exp() underflows unless their maximum is
// subtracted first, row 1 has one huge score, and row 2 has a NaN.
void UnitProfiles(Trial& trial, int rows, int cols) {
  std::vector<float> scores = trial.Values(rows * cols, 3);
  for (int i = 0; i < cols; ++i) scores[i] -= 120;
  scores[2 * cols - 1] += 200;
  scores[2 * cols] = NAN;
  const Matrix x = trial.Input(scores, cols, cols % 3, Type::kF32);
  trial.backend().UnitProfiles(trial.Array(trial.Values(cols, 2)), x);
  trial.CompareMatrices({x});
}

void AddRowsByGroup(Trial& trial, int rows, int cols, int count) {
  const Matrix x = trial.Random(rows, cols, cols % 3, 1, Type::kF32);
  const std::vector<float> earlier = trial.Values(count * cols);
  double* sums = trial.Array(std::vector<double>(earlier.begin(), earlier.end()));
  trial.backend().AddRowsByGroup(x, trial.Array(trial.UnevenGroups(rows, count)), count, sums);
  trial.Compare({cols, DownloadAll(trial.backend(), sums, count * cols)});
}

}  // namespace

void AddGroupingCases(std::vector<OperationCase>& cases) {
  const auto add = [&](const char* operation, Accuracy accuracy, auto run, auto... sizes) {
    const std::vector<int> listed{sizes...};
    AddCase(cases, operation, fmt::format("{}", fmt::join(listed, " ")), accuracy, run, sizes...);
  };
  for (const int cols : {1, 7, 256, 1030}) add("CopyRows", Accuracy::kExact, CopyRows, cols);
  add("SignGroups", Accuracy::kExact, SignGroups, 1, 7, 0);
  add("SignGroups", Accuracy::kExact, SignGroups, 300, 64, 6);
  add("SignGroups", Accuracy::kExact, SignGroups, 33, 12, 12);
  add("NearestCentroids", Accuracy::kExact, NearestCentroids, 1, 2, 1);
  add("NearestCentroids", Accuracy::kExact, NearestCentroids, 300, 7, 5);
  add("NearestCentroids", Accuracy::kExact, NearestCentroids, 70, 256, 64);
  add("NearestCentroids", Accuracy::kExact, NearestCentroids, 37, 80, 301);
  add("NearestCentroids", Accuracy::kExact, NearestCentroids, 7, 4096, 3);
  add("UnitProfiles", Accuracy::kFp32, UnitProfiles, 5, 1);
  add("UnitProfiles", Accuracy::kFp32, UnitProfiles, 70, 37);
  add("UnitProfiles", Accuracy::kFp32, UnitProfiles, 9, 1536);
  add("AddRowsByGroup", Accuracy::kFp32, AddRowsByGroup, 1, 7, 1);
  add("AddRowsByGroup", Accuracy::kFp32, AddRowsByGroup, 300, 70, 5);
  add("AddRowsByGroup", Accuracy::kFp32, AddRowsByGroup, 70, 512, 64);
}

}  // namespace kvlab
