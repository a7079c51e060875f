#pragma once

#include <CLI/CLI.hpp>

#include "common/base/files.h"
#include "engine/backend/fast_kernel.h"
#include "engine/eval/engine.h"
#include "engine/eval/memory_limit.h"

namespace kvlab {

// Adds the command-line flags that kvlab-worker and kvlab-standalone share.
inline void AddEngineFlags(CLI::App& app, CudaChoice& cuda, EngineOptions& engine) {
  app.add_option("--precision", cuda.precision, "Default: bf16 on CUDA, fp32 on the CPU")
      ->transform(CLI::IsMember({"bf16", "fp32"}, CLI::ignore_case));
  std::vector<std::string> allowed;
  for (const FastKernel kernel : kFastKernels) {
    allowed.emplace_back(NameOf(kernel));
    allowed.push_back("no-" + allowed.back());
  }
  app.add_option("--kernels", cuda.kernels, "Fast CUDA kernels to use or not, with commas between")
      ->transform(CLI::IsMember(allowed, CLI::ignore_case))
      ->delimiter(',')
      ->allow_extra_args(false)
      ->envname("KVLAB_KERNELS");
  const auto set_limit = [&](const std::string& size) {
    engine.memory_limit = ParseMemoryLimit(size);
  };
  app.add_option_function<std::string>("--memory-limit", set_limit,
                                       "The most device memory to use, such as 8G, 1.5G or 512MiB")
      ->type_name("SIZE");
  engine.python = Environment("KVLAB_PYTHON").value_or(engine.python);
  app.add_option("--python", engine.python, "Runs script quantizers; also KVLAB_PYTHON")
      ->type_name("PROGRAM")
      ->capture_default_str();
}

}  // namespace kvlab
