#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <functional>
#include <string_view>

// What the parts of the shim share.
namespace kvlab::shim {

// New memory is filled with this byte, which makes a NaN in each floating-point type.
inline constexpr int kUnsetByte = 0xff;

// Ends the process for something that CUDA leaves undefined.
[[noreturn]] void Fault(std::string_view message);

// The error that every call gives, without a driver or with a lost context.
cudaError_t StandingError();
// Returns `error`, which cudaGetLastError() will also give.
cudaError_t Report(cudaError_t error);
void LoseContext();

char* MapPages(size_t bytes);
// Whether one allocation holds all of the bytes.
bool IsDeviceMemory(const void* data, size_t bytes);
// Device memory is accessible only while queued work runs.
void OpenDeviceMemory(bool open);

cudaError_t Queue(cudaStream_t stream, std::function<void()> work);

}  // namespace kvlab::shim
