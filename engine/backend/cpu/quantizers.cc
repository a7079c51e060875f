#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/backend/cpu/operations.h"
#include "engine/backend/cpu/parallel.h"
#include "engine/backend/cpu/simd.h"

namespace kvlab::cpu {
namespace {

void Transpose(const Matrix& from, const Matrix& to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    for (int64_t i = 0; i < from.cols; ++i) to.Row(i)[row] = from.Row(row)[i];
  }
}

}  // namespace

void CodeRows(const RowsCall& call) {
  const int64_t tokens = call.x.tokens;
  bool beyond = false;
#pragma omp parallel for schedule(static) reduction(|| : beyond)
  for (int64_t row = 0; row < call.x.heads * tokens; ++row) {
    const auto head = static_cast<int>(row / tokens);
    float* x = call.out.Vector(row % tokens, head);
    simd::Rotate(call.enter, call.x.Vector(row % tokens, head), call.x.dim, x);
    if (call.flag != nullptr && simd::AnyBeyond(x, call.x.dim, call.limit)) beyond = true;
    simd::CodeRow(call.coding, x);
    simd::RotateBack(call.leave, call.gain, call.x.dim, x);
  }
  if (beyond) *call.flag = 1;
}

void CodeColumns(const Coding& coding, int block, const Matrix& x) {
  // Only contiguous data vectorizes, so strips of columns (one cache line wide) are transposed.
  constexpr int64_t kStrip = 16;
  const int64_t strips = (x.cols - 1) / kStrip + 1;
#pragma omp parallel
  {
    std::vector<float> room(kStrip * block);
#pragma omp for schedule(static)
    for (int64_t task = 0; task < x.rows / block * strips; ++task) {
      const int64_t first = task % strips * kStrip;
      const Matrix strip =
          x.Rows(task / strips * block, block).Cols(first, std::min(kStrip, x.cols - first));
      const Matrix transposed{room.data(), Type::kF32, strip.cols, block, block};
      Transpose(strip, transposed);
      for (int64_t i = 0; i < transposed.rows; ++i) simd::CodeRow(coding, transposed.Row(i));
      Transpose(transposed, strip);
    }
  }
}

void CodeRowsWithDebt(const Coding& coding, const int32_t* key_groups, const Matrix& debts,
                      const Matrix& x) {
  // Quantization error is carried only between rows of the same group, so groups run in parallel.
  std::vector<std::vector<int64_t>> members(debts.rows);
  for (int64_t t = 0; t < x.rows; ++t) members[key_groups[t]].push_back(t);
#pragma omp parallel for schedule(dynamic)
  for (int64_t group = 0; group < debts.rows; ++group) {
    float* debt = debts.Row(group);
    for (const int64_t t : members[group]) {
      float* row = x.Row(t);
      for (int64_t i = 0; i < x.cols; ++i) debt[i] = row[i] += debt[i];
      simd::CodeRow(coding, row);
      for (int64_t i = 0; i < x.cols; ++i) debt[i] -= row[i];
    }
  }
}

void ChooseEntries(const Coding& coding, const Matrix& x, int32_t* entries) {
  ParallelFor(x.rows, [&](int64_t t) {
    simd::ChooseEntries(coding, x.Row(t), entries + t * coding.group_count);
  });
}

void NearestCentroids(const Matrix& x, const Matrix& centroids, int32_t* groups) {
  // Pad the centroids to a multiple of kCentroidBatch with NaNs, which are never the nearest.
  const int64_t count = ((centroids.rows - 1) / simd::kCentroidBatch + 1) * simd::kCentroidBatch;
  std::vector<float> room(x.cols * count, NAN);
  const Matrix columns{room.data(), Type::kF32, x.cols, count, count};
  Transpose(centroids, columns);
  ParallelFor(x.rows, [&](int64_t t) { groups[t] = simd::NearestColumn(x.Row(t), columns); });
}

}  // namespace kvlab::cpu
