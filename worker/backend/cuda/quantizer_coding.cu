#include <algorithm>

#include "worker/backend/cuda/elements.cuh"
#include "worker/backend/cuda/operations.h"
#include "worker/quant/coding.h"

namespace kvlab::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
// A block stages a vector for each lane, or as many as fit in this.
constexpr int64_t kStagedBytes = 48 * 1024;

// Odd, so that one direction of 32 staged vectors lies in 32 banks.
__host__ __device__ constexpr int Pitch(int dim) { return dim | 1; }

// A thread codes a group by itself, with the arithmetic that every backend shares. Neighbouring
// threads take the same group of neighbouring vectors, and so the same branches.
__global__ void __launch_bounds__(kThreads)
    CodeRowsKernel(Coding coding, Matrix x, int block_vectors) {
  const int64_t first = int64_t{blockIdx.x} * block_vectors;
  const int vectors = x.rows - first < block_vectors ? x.rows - first : block_vectors;
  const auto dim = static_cast<int>(x.cols);
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  float* staged = SharedMemory<float>();  // [vectors, Pitch(dim)]

  for (int v = warp; v < vectors; v += kWarps) {
#pragma unroll 8
    for (int i = lane; i < dim; i += kWarp) staged[v * Pitch(dim) + i] = x.Row(first + v)[i];
  }
  __syncthreads();
  for (int task = threadIdx.x; task < vectors * coding.group_count; task += kThreads) {
    CodeGroup(coding, task / vectors, staged + task % vectors * Pitch(dim), 1);
  }
  __syncthreads();
  for (int v = warp; v < vectors; v += kWarps) {
    for (int i = lane; i < dim; i += kWarp) x.Row(first + v)[i] = staged[v * Pitch(dim) + i];
  }
}

}  // namespace

void CodeRows(const Context& context, const Coding& coding, const Matrix& x) {
  const int64_t vector_bytes = Pitch(static_cast<int>(x.cols)) * SizeOf(Type::kF32);
  const auto vectors = static_cast<int>(std::clamp<int64_t>(kStagedBytes / vector_bytes, 1, kWarp));
  Launch(context, "CodeRows",
         {dim3(DivideUp(x.rows, vectors)), dim3(kThreads), vectors * vector_bytes}, CodeRowsKernel,
         coding, x, vectors);
}

}  // namespace kvlab::cuda
