#pragma once

#include <cuda_runtime.h>
#include <gmock/gmock.h>

#include <vector>

#include "tests/cuda/shim/control.h"

namespace kvlab {

// A stream and a little device memory, straight from the shim.
class ShimTest : public testing::Test {
 protected:
  static constexpr int kCount = 128;

  ShimTest() {
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    cudaMalloc(reinterpret_cast<void**>(&data_), kCount * sizeof(float));
  }

  ~ShimTest() override {
    cudaDeviceSynchronize();
    cudaFree(data_);
    shim::Reset();
  }

  // Gives `data_` to `kernel`, and waits for it.
  cudaError_t Run(void (*kernel)(float*), dim3 block, size_t shared_bytes = 0, dim3 grid = 1) {
    const cudaLaunchConfig_t config{grid, block, shared_bytes, stream_};
    const cudaError_t error = cudaLaunchKernelEx(&config, kernel, data_);
    return error != cudaSuccess ? error : cudaStreamSynchronize(stream_);
  }

  void Write(const std::vector<float>& values) {
    cudaMemcpyAsync(data_, values.data(), values.size() * 4, cudaMemcpyHostToDevice, stream_);
  }

  std::vector<float> Read(size_t count) {
    std::vector<float> values(count);
    cudaMemcpyAsync(values.data(), data_, count * 4, cudaMemcpyDeviceToHost, stream_);
    cudaStreamSynchronize(stream_);
    return values;
  }

  cudaStream_t stream_ = nullptr;
  float* data_ = nullptr;
};

}  // namespace kvlab
