#include "worker/device_choice.h"

#include <spdlog/spdlog.h>

#include "common/error.h"
#include "common/spelling.h"
#include "worker/backend/cpu/cpu_backend.h"

namespace kvlab {

Device ChooseDevice(const DeviceChoice& choice) {
  // Made first whatever the device: it also sets the threads that quantize weights to NF4.
  Device cpu{MakeCpuBackend(choice.threads)};
  if (const std::optional<int> index = CudaIndex(choice.name)) {
    return OpenCudaDevice(*index, choice.precision);
  }
  if (choice.name == "auto") {
    try {
      return OpenCudaDevice(0, choice.precision);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnavailable) throw;
      spdlog::info("using the CPU: {}", error.what());
    }
  } else if (choice.name != "cpu") {
    Refuse("--device is {}; allowed: auto, cpu, cuda:N", Quoted(choice.name));
  }
  if (choice.precision == "bf16") Refuse("the CPU computes in fp32 only, not in bf16");
  return cpu;
}

}  // namespace kvlab
