#include <algorithm>
#include <cctype>
#include <tuple>

#include "tests/cuda/test_device.h"
#include "worker/backend/check/self_check.h"

namespace kvlab {
namespace {

using Param = std::tuple<OperationCase, Type>;

class Operation : public DeviceTest, public testing::WithParamInterface<Param> {};

TEST_P(Operation, MatchesTheReference) {
  const auto backend = OpenTestDevice(std::get<Type>(GetParam()));
  InEveryOrder([&] {
    const Disagreement result = CheckCase(*backend, std::get<OperationCase>(GetParam()));
    EXPECT_LE(result.error, result.bound);
  });
}

std::string CaseName(const testing::TestParamInfo<Param>& info) {
  const auto& [operation_case, type] = info.param;
  std::string name = operation_case.operation + " " + TypeName(type) + " " +
                     operation_case.variant + " " + std::to_string(info.index / 2);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Cases, Operation,
                         testing::Combine(testing::ValuesIn(AllOperationCases()),
                                          testing::Values(Type::kBf16, Type::kF32)),
                         CaseName);

}  // namespace
}  // namespace kvlab
