#include "engine/backend/cuda/launch.cuh"
#include "engine/backend/cuda/operations.h"

namespace kvlab::cuda {
namespace {

// Trellis-coded quantization, from quant/trellis.h. Each thread encodes or decodes one row.
constexpr int kTrellisThreads = 64;

__global__ void __launch_bounds__(kTrellisThreads) PackRowsKernel(PackedRows call, Matrix x) {
  const int64_t row = int64_t{blockIdx.x} * kTrellisThreads + threadIdx.x;
  if (row < x.rows) PackRow(call, row, x.Row(row));
}

__global__ void __launch_bounds__(kTrellisThreads) UnpackRowsKernel(PackedRows call, Matrix x) {
  const int64_t row = int64_t{blockIdx.x} * kTrellisThreads + threadIdx.x;
  if (row < x.rows) UnpackRow(call, row, static_cast<int>(x.cols), x.Row(row));
}

}  // namespace

void PackRows(const Context& context, const PackedRows& call, const Matrix& x) {
  Launch(context, "PackRows", {dim3(DivideUp(x.rows, kTrellisThreads)), dim3(kTrellisThreads)},
         PackRowsKernel, call, x);
}

void UnpackRows(const Context& context, const PackedRows& call, const Matrix& x) {
  Launch(context, "UnpackRows", {dim3(DivideUp(x.rows, kTrellisThreads)), dim3(kTrellisThreads)},
         UnpackRowsKernel, call, x);
}

}  // namespace kvlab::cuda
