#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// Wrappers for PTX instructions. To run kernels on a CPU, the tests replace this header with one
// that emulates each function, so nothing but thin wrappers belongs here.
//
// A "pair" is two bf16 numbers in one register, with the first in the low half.
namespace kvlab::cuda {

// Returns the thread block's dynamic shared memory, aligned to 128 bytes and not initialized.
template <typename T>
__device__ inline T* SharedMemory() {
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

__device__ inline uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Starts copying 16 aligned bytes from global to shared memory. If `valid` is false, it reads
// nothing and writes zeros.
__device__ inline void CopyAsync(void* shared, const void* global, bool valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(shared)),
               "l"(global), "r"(valid ? 16 : 0)
               : "memory");
}

// Groups the CopyAsync() calls that this thread made since its last commit, for WaitForCopies().
__device__ inline void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's committed groups of copies, except the latest `kPending`. Other
// threads can read the copied data only after a barrier.
template <int kPending>
__device__ inline void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Starts bringing the cache line at `global` into the L2 cache.
__device__ inline void Prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// The whole warp loads four 8 x 8 bf16 matrices from shared memory. Lane 8 * i + r passes the
// 16-byte aligned address of row r of matrix i. In lane 4 * g + t, pairs[i] receives the elements
// [g][2t] and [g][2t + 1] of matrix i.
__device__ inline void LoadMatrices(const void* row, uint32_t (&pairs)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(SharedAddress(row))
               : "memory");
}

// Like LoadMatrices(), but transposes each of the four 8 x 8 matrices as it loads them.
__device__ inline void LoadMatricesTransposed(const void* row, uint32_t (&pairs)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(SharedAddress(row))
               : "memory");
}

// The whole warp adds the product A B to C on the tensor cores. A is 16 x 16 and B is 16 x 8, both
// in bf16. The matrices are spread over the lanes. In lane 4 * g + t:
//   a[i] is A[g + 8 * (i % 2)][2t + 8 * (i / 2)] and its neighbour in the row;
//   b0 is B[2t][g] and B[2t + 1][g], and b1 the same 8 rows further down;
//   c[i] is C[g + 8 * (i / 2)][2t + i % 2].
__device__ inline void MultiplyAdd(const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                                   float (&c)[4]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Rounds two floats to bf16, ties to even, and packs them with `first` in the low half.
__device__ inline uint32_t PackPair(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Numbers the bytes of `low` 0 to 3, and those of `high` 4 to 7. Byte i of the result is the one
// whose number is in bits [4i, 4i + 4) of `selector`. Those four numbers must be below 8.
__device__ inline uint32_t SelectBytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

// Returns 2^x to about 22 bits, or 0 where that is subnormal.
__device__ inline float FastExp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace kvlab::cuda
