#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// Host twins of the header of the same name, which states what each does.
namespace kvlab::shim {

void* SharedBytes();
void WaitForCopyGroups(int pending);

}  // namespace kvlab::shim

namespace kvlab::cuda {

template <typename T>
T* SharedMemory() {
  return static_cast<T*>(shim::SharedBytes());
}

// The target holds NaNs from now until the wait.
void CopyAsync(void* shared, const void* global, bool valid = true);
void CommitCopies();

template <int kPending>
void WaitForCopies() {
  shim::WaitForCopyGroups(kPending);
}

inline void Prefetch(const void* /*global*/) {}

// All lanes must come from the same `line`.
void LoadMatrices(const void* row, uint32_t (&pairs)[4], int line = __builtin_LINE());
void LoadMatricesTransposed(const void* row, uint32_t (&pairs)[4], int line = __builtin_LINE());
void MultiplyAdd(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, float (&c)[4],
                 int line = __builtin_LINE());

uint32_t PackPair(float first, float second);
uint32_t SelectBytes(uint32_t low, uint32_t high, uint32_t selector);
float FastExp2(float x);

}  // namespace kvlab::cuda
