#pragma once

#include <string>

#include "worker/eval/device.h"

namespace kvlab {

struct DeviceChoice {
  std::string name = "auto";  // auto, cpu, cuda:N
  std::string precision;      // bf16, fp32, or empty for the device's own.
  int threads = 0;            // 0: all cores.
};

// "auto" is the first GPU, or else the CPU, with the reason logged.
Device ChooseDevice(const DeviceChoice& choice);

}  // namespace kvlab
