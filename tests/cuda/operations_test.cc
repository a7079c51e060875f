#include <algorithm>
#include <cctype>
#include <tuple>

#include "engine/backend/check/self_check.h"
#include "tests/cuda/test_device.h"

namespace kvlab {
namespace {

using Param = std::tuple<OperationCase, Type>;

class Operation : public DeviceTest, public testing::WithParamInterface<Param> {};

TEST_P(Operation, MatchesTheReference) {
  const auto backend = OpenTestDevice(std::get<Type>(GetParam()));
  InEveryOrder([&] {
    const Disagreement result = CheckCase(*backend, std::get<OperationCase>(GetParam()));
    EXPECT_LE(result.error, UsableShareOfBound() * result.bound);
  });
}

std::string CaseName(const testing::TestParamInfo<Param>& info) {
  const auto& [operation_case, type] = info.param;
  std::string name = operation_case.operation + " " + TypeName(type) + " " +
                     operation_case.variant + " " + std::to_string(info.index);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

// fp32 has no fast kernels, and cudnn_test.cc gives the shim its cuDNN.
std::vector<Param> Params() {
  std::vector<Param> params;
  for (const OperationCase& operation_case : AllOperationCases()) {
    if (operation_case.kernel == FastKernel::kCudnn) continue;
    params.emplace_back(operation_case, Type::kBf16);
    if (!operation_case.for_kernel_only) params.emplace_back(operation_case, Type::kF32);
  }
  return params;
}

INSTANTIATE_TEST_SUITE_P(Cases, Operation, testing::ValuesIn(Params()), CaseName);

class Kernels : public DeviceTest {};

TEST_F(Kernels, PlainOnesTakeOverAndShowInTheName) {
  const auto backend = OpenTestDevice(Type::kBf16);
  for (const FastKernel kernel : kFastKernels) backend->GiveUp(kernel);
  EXPECT_TRUE(backend->Name().ends_with(") + plain attention + plain delta-net"));
  for (const FastKernel kernel : {FastKernel::kAttention, FastKernel::kDeltaNet}) {
    const Disagreement worst = CheckKernel(*backend, kernel);
    EXPECT_GT(worst.error, 0);
    EXPECT_LE(worst.error, worst.bound) << worst.variant;
  }
}

}  // namespace
}  // namespace kvlab
