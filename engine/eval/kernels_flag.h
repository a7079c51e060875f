#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "engine/backend/fast_kernel.h"

namespace kvlab {

// Fills CudaChoice::kernels.
inline void AddKernelsFlag(CLI::App& app, std::vector<std::string>& wishes) {
  std::vector<std::string> allowed;
  for (const FastKernel kernel : kFastKernels) {
    allowed.emplace_back(NameOf(kernel));
    allowed.push_back("no-" + allowed.back());
  }
  app.add_option("--kernels", wishes, "Fast CUDA kernels to use or not, with commas between")
      ->transform(CLI::IsMember(allowed, CLI::ignore_case))
      ->delimiter(',')
      ->allow_extra_args(false)
      ->envname("KVLAB_KERNELS");
}

}  // namespace kvlab
