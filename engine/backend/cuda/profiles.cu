#include "engine/backend/cuda/group_rows.cuh"
#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/reduction.cuh"

namespace kvlab::cuda {
namespace {

constexpr int kProfileRows = 4;
constexpr int kRowsInFlight = 16;

// Replaces each x[row][i] with exp(x[row][i] - log_sums[i]), and scales each row to length 1, using
// one warp per row. A row's exponents may all be far below 0, so their maximum is first subtracted
// in fp64.
__global__ void __launch_bounds__(kProfileRows* kWarp)
    UnitProfilesKernel(const float* log_sums, Matrix x) {
  const int64_t row = int64_t{blockIdx.x} * kProfileRows + threadIdx.y;
  if (row >= x.rows) return;
  float* profile = x.Row(row);
  const auto cols = static_cast<int>(x.cols);
  const auto exponent = [&](int i) { return double{profile[i]} - log_sums[i]; };
  const auto larger = [](double a, double b) { return a > b ? a : b; };

  double largest[1] = {-INFINITY};
  for (int i = threadIdx.x; i < cols; i += kWarp) largest[0] = larger(exponent(i), largest[0]);
  Reduce(largest, kWarp, larger);

  float squares = 0;
  for (int i = threadIdx.x; i < cols; i += kWarp) {
    const float weight = expf(static_cast<float>(exponent(i) - largest[0]));
    squares += weight * weight;
    profile[i] = weight;
  }
  const float factor = 1 / sqrtf(WarpSum(squares));
  for (int i = threadIdx.x; i < cols; i += kWarp) profile[i] *= factor;
}

// Adds each row of `x` to its group's row of `sums`, in order. A warp does 32 columns of one group.
__global__ void __launch_bounds__(kWarp)
    AddRowsByGroupKernel(Matrix x, const int32_t* groups, double* sums) {
  const int64_t col = int64_t{blockIdx.y} * kWarp + threadIdx.x;
  const bool inside = col < x.cols;
  const int64_t place = blockIdx.x * x.cols + col;
  GroupRows rows(groups, x.rows, blockIdx.x);
  double sum = inside ? sums[place] : 0;
  for (int64_t row = rows.Next(); row != GroupRows::kEnd;) {
    float values[kRowsInFlight];
#pragma unroll
    for (float& value : values) {
      value = inside && row != GroupRows::kEnd ? x.Row(row)[col] : 0;
      row = rows.Next();
    }
#pragma unroll
    for (const float value : values) sum += value;
  }
  if (inside) sums[place] = sum;
}

}  // namespace

void UnitProfiles(const Context& context, const float* log_sums, const Matrix& x) {
  if (x.rows == 0) return;
  Launch(context, {"UnitProfiles", Traffic(x, x)},
         {dim3(DivideUp(x.rows, kProfileRows)), dim3(kWarp, kProfileRows)}, UnitProfilesKernel,
         log_sums, x);
}

void AddRowsByGroup(const Context& context, const Matrix& x, const int32_t* groups, int group_count,
                    double* sums) {
  Launch(context, {"AddRowsByGroup", Traffic(x)},
         {dim3(group_count, DivideUp(x.cols, kWarp)), dim3(kWarp)}, AddRowsByGroupKernel, x, groups,
         sums);
}

}  // namespace kvlab::cuda
