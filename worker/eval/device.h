#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "worker/backend/backend.h"

namespace kvlab {

struct Device {
  std::unique_ptr<Backend> backend;
  // Opens the same device in fp32. Empty if `backend` is in fp32 already.
  std::function<std::unique_ptr<Backend>()> open_precise;
};

// N of "cuda:N", or 0 of "cuda"; empty for any other name.
std::optional<int> CudaIndex(std::string_view name);

// `precision` is "fp32", or else means bf16. Fails with kUnavailable and the reason.
Device OpenCudaDevice(int index, std::string_view precision);

// Holds each operation to the reference backend, and fails if one disagrees. First prints their
// errors to `table`, as TSV, unless that is null.
void RequireSoundDevice(Backend& backend, std::FILE* table);

}  // namespace kvlab
