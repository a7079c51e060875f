#include "worker/eval/device.h"

#include <algorithm>
#include <charconv>

#include "common/error.h"
#include "worker/backend/check/self_check.h"
#include "worker/backend/cuda/cuda_backend.h"

namespace kvlab {

std::optional<int> CudaIndex(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return 0;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int index = 0;
  const char* const end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + kPrefix.size(), end, index);
  return error == std::errc() && stop == end && index >= 0 ? std::optional(index) : std::nullopt;
}

Device OpenCudaDevice(int index, std::string_view precision) {
  const auto open_precise = [index] { return MakeCudaBackend({index, Type::kF32}); };
  if (precision == "fp32") return {open_precise()};
  return {MakeCudaBackend({index, Type::kBf16}), open_precise};
}

void RequireSoundDevice(Backend& backend, std::FILE* table) {
  const std::vector<Disagreement> results = CheckOperations(backend);
  if (table != nullptr) {
    fmt::print(table, "operation\terror\tbound\tresult\tworst_case\tdevice\n");
    for (const Disagreement& result : results) {
      fmt::print(table, "{}\t{:.3g}\t{:.3g}\t{}\t{}\t{}\n", result.operation, result.error,
                 result.bound, result.passes() ? "ok" : "FAIL", result.variant, backend.Name());
    }
  }
  const auto failed = std::ranges::find_if_not(results, &Disagreement::passes);
  if (failed == results.end()) return;
  Fail(
      ErrorKind::kInternal,
      "{} takes no jobs: its {} ({}) differs from the reference by {:.3g}, where {:.3g} is allowed",
      backend.Name(), failed->operation, failed->variant, failed->error, failed->bound);
}

}  // namespace kvlab
