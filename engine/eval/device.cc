#include "engine/eval/device.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "common/base/error.h"
#include "common/base/files.h"
#include "engine/backend/cuda/cuda_backend.h"

namespace kvlab {
namespace {

std::string WishAgainst(FastKernel kernel) { return fmt::format("no-{}", NameOf(kernel)); }

CudaOptions OptionsOf(int index, const CudaChoice& choice) {
  CudaOptions options{
      .device = index, .cudnn_file = Environment("KVLAB_CUDNN").value_or(""), .warn = choice.warn};
  for (const std::string& wish : choice.kernels) {
    for (const FastKernel kernel : kFastKernels) {
      if (wish == NameOf(kernel)) options.kernels[kernel] = true;
      if (wish == WishAgainst(kernel)) options.kernels[kernel] = false;
    }
  }
  return options;
}

// Restarts the program with `kernel` disabled. The added --kernels flag overrides the environment
// variable KVLAB_KERNELS, so it must repeat the user's earlier choices.
[[noreturn]] void StartAfreshWithout(FastKernel kernel, const CudaChoice& choice) {
  std::string flag = "--kernels=";
  for (const std::string& wish : choice.kernels) flag += wish + ",";
  StartAfresh(choice.argv, {flag + WishAgainst(kernel)});
}

// Tests each optional CUDA kernel that is enabled, and disables those that fail. kFastKernels must
// list cuDNN last, because cuDNN's tests also run kvlab's own attention kernel, which must be
// tested first.
std::vector<Disagreement> CheckFastKernels(Backend& backend, const CudaChoice& choice) {
  std::vector<Disagreement> results;
  for (const FastKernel kernel : kFastKernels) {
    if (!backend.Uses(kernel)) continue;
    const Disagreement& result = results.emplace_back(CheckKernel(backend, kernel));
    if (result.passes()) continue;
    choice.warn(
        fmt::format("the fast kernel {} is replaced by the plain one: it differs from the "
                    "reference by {:.3g}, where {:.3g} is allowed ({})",
                    NameOf(kernel), result.error, result.bound, result.variant));
    if (backend.Lost()) StartAfreshWithout(kernel, choice);
    backend.GiveUp(kernel);
  }
  return results;
}

}  // namespace

std::optional<int> CudaIndex(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return 0;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int index = 0;
  const char* const end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + kPrefix.size(), end, index);
  return error == std::errc() && stop == end && index >= 0 ? std::optional(index) : std::nullopt;
}

Device OpenCudaDevice(int index, const CudaChoice& choice) {
  const auto open_precise = [index] { return MakeCudaBackend({index, Type::kF32}); };
  if (choice.precision == "fp32") return {open_precise()};
  Device device{MakeCudaBackend(OptionsOf(index, choice)), open_precise};
  device.kernel_checks = CheckFastKernels(*device.backend, choice);
  return device;
}

void StartAfresh(char** argv, const std::vector<std::string>& more_arguments) {
  std::vector<const char*> arguments;
  for (char** argument = argv; *argument != nullptr; ++argument) arguments.push_back(*argument);
  for (const std::string& argument : more_arguments) arguments.push_back(argument.c_str());
  arguments.push_back(nullptr);
  execvp(argv[0], const_cast<char* const*>(arguments.data()));
  Fail(ErrorKind::kUnavailable, "cannot start {} again: {}", argv[0], std::strerror(errno));
}

void RequireSoundDevice(const Device& device, std::FILE* table) {
  Backend& backend = *device.backend;
  const std::vector<Disagreement> results = CheckOperations(backend);
  if (table != nullptr) {
    const auto print = [&](const std::vector<Disagreement>& rows, const char* failure) {
      for (const Disagreement& row : rows) {
        fmt::print(table, "{}\t{:.3g}\t{:.3g}\t{}\t{}\t{}\n", row.operation, row.error, row.bound,
                   row.passes() ? "ok" : failure, row.variant, backend.Name());
      }
    };
    fmt::print(table, "operation\terror\tbound\tresult\tworst_case\tdevice\n");
    print(results, "FAIL");
    print(device.kernel_checks, "gave way");
  }
  const auto failed = std::ranges::find_if_not(results, &Disagreement::passes);
  if (failed == results.end()) return;
  Fail(ErrorKind::kInternal,
       "{} cannot run jobs: its {} ({}) differs from the reference by {:.3g}, where {:.3g} is "
       "allowed",
       backend.Name(), failed->operation, failed->variant, failed->error, failed->bound);
}

}  // namespace kvlab
