#pragma once

#include "engine/backend/cuda/elements.cuh"

// Copies a block's vectors ("rows") into shared memory as fp32, with coalesced loads, for kernels
// in which each thread then walks along one row. Rows are numbered through one token after another.
namespace kvlab::cuda {

inline constexpr int kStagingWarps = 8;
inline constexpr int kStagingThreads = kStagingWarps * kWarp;

class StagedRows {
 public:
  // Returns the launch shape for `x`. The kernel may use the first `own_bytes` of shared memory.
  static LaunchShape Shape(const Heads& x, int64_t own_bytes = 0) {
    return {dim3(DivideUp(x.tokens * x.heads, Capacity(x))), dim3(kStagingThreads),
            own_bytes + Capacity(x) * Pitch(x) * SizeOf(Type::kF32)};
  }

  // Copies this thread block's rows of `x` into shared memory. Every thread must call it.
  __device__ explicit StagedRows(const Heads& x, int own_bytes = 0)
      : staged_(SharedMemory<float>() + own_bytes / sizeof(float)),
        pitch_(Pitch(x)),
        first_(int64_t{blockIdx.x} * Capacity(x)) {
    const int64_t left = x.tokens * x.heads - first_;
    count_ = left < Capacity(x) ? static_cast<int>(left) : Capacity(x);
    x.type == Type::kF32 ? Load<float>(x) : Load<Bf16>(x);
    __syncthreads();
  }

  // Copies the rows to `out`, after a barrier. Every thread must call it.
  __device__ void Store(const Heads& out) const {
    __syncthreads();
    out.type == Type::kF32 ? StoreAs<float>(out) : StoreAs<Bf16>(out);
  }

  // Calls `visit` with the number of each row that this thread's warp loaded.
  __device__ void ForEachOfWarp(const auto& visit) const {
    for (int v = threadIdx.x / kWarp; v < count_; v += kStagingWarps) visit(v);
  }

  __device__ int64_t first() const { return first_; }
  __device__ int count() const { return count_; }
  // Returns the copy in shared memory of row first() + v.
  __device__ float* Row(int v) const { return staged_ + v * pitch_; }

 private:
  // The stride between rows is odd, so that one channel of 32 rows lies in 32 different banks.
  __host__ __device__ static int Pitch(const Heads& x) { return x.dim | 1; }

  // Returns the number of rows for each thread block: 32, or fewer if 32 do not fit in 48 KB.
  __host__ __device__ static int Capacity(const Heads& x) {
    constexpr int kFloats = 12 * 1024;
    const int fitting = kFloats / Pitch(x);
    return fitting < 1 ? 1 : (fitting < kWarp ? fitting : kWarp);
  }

  template <typename T>
  __device__ T* Unstaged(const Heads& x, int v) const {
    return x.Vector<T>((first_ + v) / x.heads, static_cast<int>((first_ + v) % x.heads));
  }

  template <typename T>
  __device__ void Load(const Heads& x) const {
    ForEachOfWarp([&](int v) {
      const T* from = Unstaged<T>(x, v);
#pragma unroll 8
      for (int i = threadIdx.x % kWarp; i < x.dim; i += kWarp) Row(v)[i] = ToFloat(from[i]);
    });
  }

  template <typename T>
  __device__ void StoreAs(const Heads& out) const {
    ForEachOfWarp([&](int v) {
      T* to = Unstaged<T>(out, v);
      for (int i = threadIdx.x % kWarp; i < out.dim; i += kWarp) to[i] = FromFloat<T>(Row(v)[i]);
    });
  }

  float* staged_;  // [count_, pitch_]
  int pitch_;
  int64_t first_;
  int count_ = 0;
};

}  // namespace kvlab::cuda
