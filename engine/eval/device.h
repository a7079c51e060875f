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
  // The worst case of each fast kernel that was tried. One that failed is out of use.
  std::vector<Disagreement> kernel_checks;
  std::string notice;  // Why the CPU is used though the machine has a card; else empty.
};

struct CudaChoice {
  std::string precision;             // "fp32"; anything else means bf16.
  std::vector<std::string> kernels;  // Such as "cudnn" and "no-delta-net". The last mention wins.
  std::function<void(const std::string&)> warn;
  char** argv = nullptr;  // The program's arguments, for restarting it with another --kernels.
};

// N of "cuda:N", or 0 of "cuda"; empty for any other name.
std::optional<int> CudaIndex(std::string_view name);

// Checks each fast kernel against the reference backend, and disables one that fails, with a
// warning. If it broke the CUDA context, the program restarts without it. Fails with kUnavailable.
Device OpenCudaDevice(int index, const CudaChoice& choice);

// Restarts the program by exec, which is the only way to replace a CUDA context that has faulted.
[[noreturn]] void StartAfresh(char** argv, const std::vector<std::string>& more_arguments = {});

// Checks each operation against the reference backend, and fails if one disagrees. First prints
// their errors and the fast kernels' to `table`, as TSV, unless that is null.
void RequireSoundDevice(const Device& device, std::FILE* table);

}  // namespace kvlab
