#pragma once

#include <string>

#include "engine/eval/device.h"

namespace kvlab {

struct DeviceChoice {
  std::string name = "auto";  // auto, cpu, cuda:N
  CudaChoice cuda;            // Its precision is bf16, fp32, or empty for the device's own.
  int threads = 0;            // 0: all cores.
  bool exclusive = true;      // Keep other workers off the GPU, and keep off theirs.
};

// "auto" is the first free GPU. On a machine with no GPU that works it is the CPU, with the reason
// logged, and in its notice if there is a card.
Device ChooseDevice(const DeviceChoice& choice);

}  // namespace kvlab
