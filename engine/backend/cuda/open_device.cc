#include "engine/backend/cuda/open_device.h"

#include "common/base/error.h"
#include "engine/backend/cuda/cards.h"
#include "engine/backend/cuda/handles.h"

namespace kvlab::cuda {
namespace {

int DeviceCount() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return count;
  // CUDA gives the same error for a missing driver as for an old one. The version tells them apart.
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    throw NoCard("the NVIDIA driver is missing");
  }
  if (status == cudaErrorNoDevice) throw NoCard(cudaGetErrorString(status));
  if (status == cudaErrorInsufficientDriver) {
    constexpr int kNeeded = CUDART_VERSION / 1000;
    Fail(ErrorKind::kUnavailable,
         "no CUDA device: the NVIDIA driver goes up to CUDA {}, and this build needs {}; update "
         "the driver to {} or later{}",
         driver / 1000, kNeeded, kNeeded == 12 ? 525 : 580,
         driver >= 12000 ? ", or build kvlab with CUDA 12" : "");
  }
  Fail(ErrorKind::kUnavailable, "no CUDA device: {}", cudaGetErrorString(status));
}

cudaDeviceProp Describe(int device) {
  cudaDeviceProp card{};
  Check(cudaGetDeviceProperties(&card, device), "describing the device");
  return card;
}

}  // namespace

cudaDeviceProp OpenDevice(int device) {
  if (const int count = DeviceCount(); device < 0 || device >= count) {
    Fail(ErrorKind::kUnavailable, "no CUDA device {}: this machine has {}", device, count);
  }
  const cudaDeviceProp card = Describe(device);
  const std::string name = fmt::format("{} (sm_{}{})", card.name, card.major, card.minor);
  if (card.major < 8) {
    Fail(ErrorKind::kUnavailable, "{} is too old: kvlab needs sm_80 or later", name);
  }
  try {
    Check(cudaSetDevice(device), "opening the device");
    const Stream stream = MakeStream();
    LaunchEmptyKernel(stream.get());
    Check(cudaStreamSynchronize(stream.get()), "a test kernel");
  } catch (const Error& error) {
    Fail(ErrorKind::kUnavailable, "{} cannot run this build: {}", name, error.what());
  }
  return card;
}

int64_t DriverFreeBytes() {
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total), "measuring free memory");
  return static_cast<int64_t>(free);
}

}  // namespace kvlab::cuda

namespace kvlab {

std::vector<std::string> CudaCardIds() {
  std::vector<std::string> ids(cuda::DeviceCount());
  for (int device = 0; device < std::ssize(ids); ++device) {
    const cudaDeviceProp card = cuda::Describe(device);
    for (const char byte : card.uuid.bytes) {
      ids[device] += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    }
  }
  return ids;
}

int64_t CudaFreeBytes(int device) {
  cuda::OpenDevice(device);
  return cuda::DriverFreeBytes();
}

}  // namespace kvlab
