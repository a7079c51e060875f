#pragma once

#include "engine/backend/cuda/elements.cuh"

// Copies a block's fp32 rows into shared memory with coalesced loads, for kernels in which each
// thread then walks along one row.
namespace kvlab::cuda {

inline constexpr int kStagingWarps = 8;
inline constexpr int kStagingThreads = kStagingWarps * kWarp;

class StagedRows {
 public:
  // Returns the launch shape for `x`. The kernel may use the first `own_bytes` of shared memory.
  static LaunchShape Shape(const Matrix& x, int64_t own_bytes = 0) {
    return {dim3(DivideUp(x.rows, Capacity(x))), dim3(kStagingThreads),
            own_bytes + Capacity(x) * Pitch(x) * SizeOf(Type::kF32)};
  }

  // Copies this thread block's rows of `x` into shared memory. Every thread must call it.
  __device__ explicit StagedRows(const Matrix& x, int own_bytes = 0)
      : staged_(SharedMemory<float>() + own_bytes / sizeof(float)),
        pitch_(Pitch(x)),
        first_(int64_t{blockIdx.x} * Capacity(x)),
        count_(x.rows - first_ < Capacity(x) ? static_cast<int>(x.rows - first_) : Capacity(x)) {
    const auto dim = static_cast<int>(x.cols);
    for (int v = threadIdx.x / kWarp; v < count_; v += kStagingWarps) {
#pragma unroll 8
      for (int i = threadIdx.x % kWarp; i < dim; i += kWarp) Row(v)[i] = x.Row(first_ + v)[i];
    }
    __syncthreads();
  }

  // Copies the rows back to `x`, after a barrier. Every thread must call it.
  __device__ void Store(const Matrix& x) const {
    __syncthreads();
    const auto dim = static_cast<int>(x.cols);
    for (int v = threadIdx.x / kWarp; v < count_; v += kStagingWarps) {
      for (int i = threadIdx.x % kWarp; i < dim; i += kWarp) x.Row(first_ + v)[i] = Row(v)[i];
    }
  }

  __device__ int64_t first() const { return first_; }
  __device__ int count() const { return count_; }
  // Returns the copy in shared memory of the matrix's row first() + v.
  __device__ float* Row(int v) const { return staged_ + v * pitch_; }

 private:
  // The stride between rows is odd, so that one channel of 32 rows lies in 32 different banks.
  __host__ __device__ static int Pitch(const Matrix& x) { return static_cast<int>(x.cols) | 1; }

  // Returns the number of rows for each thread block: 32, or fewer if 32 do not fit in 48 KB.
  __host__ __device__ static int Capacity(const Matrix& x) {
    constexpr int kFloats = 12 * 1024;
    const int fitting = kFloats / Pitch(x);
    return fitting < 1 ? 1 : (fitting < kWarp ? fitting : kWarp);
  }

  float* staged_;  // [count_, pitch_]
  int pitch_;
  int64_t first_;
  int count_;
};

}  // namespace kvlab::cuda
