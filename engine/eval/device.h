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
  std::string notice;  // Of a CPU that stands in for a card: why.
};

struct CudaChoice {
  std::string precision;             // "fp32", or else means bf16.
  std::vector<std::string> kernels;  // Such as "cudnn" and "no-delta-net". The last wish holds.
  std::function<void(const std::string&)> warn;
  char** argv = nullptr;  // The program's, which takes --kernels.
};

// N of "cuda:N", or 0 of "cuda"; empty for any other name.
std::optional<int> CudaIndex(std::string_view name);

// Holds each fast kernel to the reference backend, and gives up one that fails, with a warning. If
// it takes the context with it, the program starts afresh without it. Fails with kUnavailable and
// the reason.
Device OpenCudaDevice(int index, const CudaChoice& choice);

// A CUDA context that has faulted stays unusable for as long as its process image lives.
[[noreturn]] void StartAfresh(char** argv, const std::vector<std::string>& more_arguments = {});

// Holds each operation to the reference backend, and fails if one disagrees. First prints their
// errors and the fast kernels' to `table`, as TSV, unless that is null.
void RequireSoundDevice(const Device& device, std::FILE* table);

}  // namespace kvlab
