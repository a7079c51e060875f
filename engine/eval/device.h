#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/check/self_check.h"

namespace kvlab {

struct Device {
  std::unique_ptr<Backend> backend;
  // Opens the same device in fp32. Empty if `backend` is in fp32 already.
  std::function<std::unique_ptr<Backend>()> open_precise;
  // The worst error of each optional CUDA kernel in its self-test. Those that failed are disabled.
  std::vector<Disagreement> kernel_checks;
  std::string notice;  // If the machine has a GPU but the CPU was chosen, this tells the user why.
};

struct CudaChoice {
  std::string precision;             // "fp32"; anything else means bf16.
  std::vector<std::string> kernels;  // Such as "cudnn" and "no-delta-net". The last mention wins.
  std::function<void(const std::string&)> warn;
  char** argv = nullptr;  // The program's arguments, for restarting it with another --kernels.
};

// Returns N for the device name "cuda:N", 0 for "cuda", and nothing for any other name.
std::optional<int> CudaIndex(std::string_view name);

// Opens a GPU, or fails with kUnavailable. Each optional fast kernel is compared with plain CPU
// code, and is disabled with a warning if it disagrees. If a kernel crashes the CUDA context, the
// program restarts with that kernel disabled.
Device OpenCudaDevice(int index, const CudaChoice& choice);

// Restarts the program by exec, which is the only way to replace a CUDA context that has faulted.
[[noreturn]] void StartAfresh(char** argv, const std::vector<std::string>& more_arguments = {});

// Compares each device operation with plain CPU code, and fails if one disagrees. Unless `table` is
// null, it first prints the errors of all operations and optional kernels there, as TSV.
void RequireSoundDevice(const Device& device, std::FILE* table);

}  // namespace kvlab
