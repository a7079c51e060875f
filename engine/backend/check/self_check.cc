#include "engine/backend/check/self_check.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "common/base/error.h"
#include "engine/backend/reference/reference_backend.h"

namespace kvlab {
namespace {

// One rounding has a relative error of up to 6e-8 in fp32, and 4e-3 in bf16. The fp32 bound allows
// for sums of a thousand terms, and the bf16 bound for four successive roundings.
constexpr double kFp32Bound = 2e-5;
constexpr double kBf16Bound = 1.6e-2;

double Bound(Accuracy accuracy, const BackendTraits& traits) {
  if (accuracy == Accuracy::kExact) return 0;
  if (accuracy == Accuracy::kBf16OnGpu && traits.discrete) return kBf16Bound;
  return accuracy == Accuracy::kRounded && traits.type == Type::kBf16 ? kBf16Bound : kFp32Bound;
}

double RowError(std::span<const double> expected, std::span<const double> got) {
  double largest = 0;
  double difference = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected[i]) != std::isfinite(got[i])) return INFINITY;
    if (!std::isfinite(expected[i])) {
      // An expected -infinity must be matched exactly, because it is attention's correct `log_sum`
      // for a query that sees no tokens. Other non-finite values match any non-finite value.
      if (expected[i] == -INFINITY && got[i] != -INFINITY) return INFINITY;
      continue;
    }
    largest = std::max(largest, std::abs(expected[i]));
    difference = std::max(difference, std::abs(expected[i] - got[i]));
  }
  return difference == 0 ? 0 : difference / largest;
}

bool IsWorse(const Disagreement& a, const Disagreement& b) {
  return std::pair(!a.passes(), a.error) > std::pair(!b.passes(), b.error);
}

}  // namespace

std::vector<OperationCase> AllOperationCases() {
  std::vector<OperationCase> cases;
  AddElementCases(cases);
  AddAttentionCases(cases);
  AddDeltaRuleCases(cases);
  AddDeltaNetCases(cases);
  AddQuantizerCases(cases);
  AddGroupingCases(cases);
  AddPackingCases(cases);
  AddExpertCases(cases);
  return cases;
}

Disagreement CheckCase(Backend& backend, const OperationCase& operation_case) {
  const Type type = backend.traits().type;
  const std::unique_ptr<Backend> reference = MakeReferenceBackend();
  Trial expected(*reference, type);
  Trial got(backend, type);
  operation_case.run(expected);
  operation_case.run(got);

  Disagreement result{operation_case.operation, operation_case.variant, 0,
                      Bound(operation_case.accuracy, backend.traits())};
  for (size_t i = 0; i < expected.outputs().size(); ++i) {
    const auto& [cols, values] = expected.outputs()[i];
    for (size_t first = 0; first < values.size(); first += cols) {
      result.error =
          std::max(result.error, RowError(std::span(values).subspan(first, cols),
                                          std::span(got.outputs()[i].values).subspan(first, cols)));
    }
  }
  return result;
}

Disagreement CheckKernel(Backend& backend, FastKernel kernel) {
  Disagreement worst;
  for (const OperationCase& operation_case : AllOperationCases()) {
    if (operation_case.kernel != kernel || !worst.passes()) continue;
    try {
      const Disagreement result = CheckCase(backend, operation_case);
      if (!IsWorse(worst, result)) worst = result;
      if (backend.CaughtWrong(kernel)) worst = {"", operation_case.variant, INFINITY, result.bound};
    } catch (const Error& error) {
      // Running out of memory does not show that the kernel is wrong, so it is not a failed check.
      if (error.kind() == ErrorKind::kOutOfMemory) throw;
      worst = {"", fmt::format("{}: {}", operation_case.variant, error.what()), INFINITY,
               Bound(operation_case.accuracy, backend.traits())};
    }
  }
  worst.operation = NameOf(kernel);
  return worst;
}

std::vector<Disagreement> CheckOperations(Backend& backend) {
  std::vector<Disagreement> worst;
  for (const OperationCase& operation_case : AllOperationCases()) {
    if (operation_case.for_kernel_only) continue;
    const Disagreement result = CheckCase(backend, operation_case);
    const auto known = std::ranges::find(worst, result.operation, &Disagreement::operation);
    if (known == worst.end()) {
      worst.push_back(result);
    } else if (IsWorse(result, *known)) {
      *known = result;
    }
  }
  return worst;
}

}  // namespace kvlab
