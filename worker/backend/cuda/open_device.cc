#include "worker/backend/cuda/open_device.h"

#include "common/error.h"
#include "worker/backend/cuda/handles.h"

namespace kvlab::cuda {

cudaDeviceProp OpenDevice(int device) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    // CUDA calls a missing driver an insufficient one.
    Fail(ErrorKind::kUnavailable, "no CUDA device: {}",
         status == cudaErrorInsufficientDriver
             ? "the NVIDIA driver is missing, or too old for this build's toolkit"
             : cudaGetErrorString(status));
  }
  if (device < 0 || device >= count) {
    Fail(ErrorKind::kUnavailable, "no CUDA device {}: this machine has {}", device, count);
  }
  cudaDeviceProp card{};
  Check(cudaGetDeviceProperties(&card, device), "describing the device");
  const std::string name = fmt::format("{} (sm_{}{})", card.name, card.major, card.minor);
  if (card.major < 8) {
    Fail(ErrorKind::kUnavailable, "{} is too old: kvlab needs sm_80 or later", name);
  }
  try {
    Check(cudaSetDevice(device), "opening the device");
    const Stream stream = MakeStream();
    LaunchEmptyKernel(stream.get());
    Check(cudaStreamSynchronize(stream.get()), "a first kernel");
  } catch (const Error& error) {
    Fail(ErrorKind::kUnavailable, "{} cannot run this build: {}", name, error.what());
  }
  return card;
}

}  // namespace kvlab::cuda
