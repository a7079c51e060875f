#include "worker/backend/cpu/cpu_backend.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "worker/backend/check/self_check.h"

namespace kvlab {
namespace {

void ExpectAgreement(Backend& backend) {
  for (const OperationCase& operation_case : AllOperationCases()) {
    const Disagreement result = CheckCase(backend, operation_case);
    EXPECT_LE(result.error, result.bound) << result.operation << " " << result.variant;
  }
}

TEST(CpuBackend, MatchesTheReferenceOnEveryInstructionSet) {
  const auto backend = MakeCpuBackend(1);
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    ExpectAgreement(*backend);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(CpuBackend, MatchesTheReferenceOnSeveralThreads) { ExpectAgreement(*MakeCpuBackend(3)); }

TEST(CpuBackend, CountsTheMemoryItHolds) {
  const auto backend = MakeCpuBackend(1);
  const Buffer kept = backend->Allocate(1000, Place::kDevice);
  backend->Allocate(234, Place::kDevice);
  EXPECT_EQ(backend->meter().held(), 1000);
  EXPECT_EQ(backend->meter().peak(), 1234);
}

TEST(SelfCheck, NoticesAWrongNumberAndAHiddenNaN) {
  const auto backend = MakeCpuBackend(1);
  const auto error_of = [&](double expected, double got) {
    const auto run = [&](Trial& trial) {
      trial.Compare({2, {4, &trial.backend() == backend.get() ? got : expected}});
    };
    return CheckCase(*backend, {.run = run}).error;
  };
  EXPECT_EQ(error_of(1, 1), 0);
  EXPECT_EQ(error_of(1, 2), 0.25);
  EXPECT_EQ(error_of(1, NAN), INFINITY);
  EXPECT_EQ(error_of(NAN, 1), INFINITY);
  EXPECT_EQ(error_of(-INFINITY, NAN), INFINITY);
}

}  // namespace
}  // namespace kvlab
