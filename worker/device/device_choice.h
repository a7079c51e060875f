#pragma once

#include <string>

#include "engine/eval/device.h"

namespace kvlab {

struct DeviceChoice {
  std::string name = "auto";  // auto, cpu, cuda:N
  CudaChoice cuda;            // Its precision is "bf16", "fp32", or empty for the default.
  int threads = 0;            // 0 means one for each core.
  bool exclusive = true;      // Whether to lock the GPU, and to avoid GPUs that others have locked.
};

// Opens the chosen device. "auto" means the first free GPU that works. If there is none, it fails
// if another worker holds a GPU, and otherwise opens the CPU. If it falls back to the CPU although
// the machine has a GPU, the returned device's `notice` says why.
Device ChooseDevice(const DeviceChoice& choice);

}  // namespace kvlab
