#include "engine/backend/cpu/cpu_backend.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <numeric>
#include <random>

#include "engine/backend/check/self_check.h"
#include "engine/backend/owned_matrix.h"
#include "engine/backend/profiler.h"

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

TEST(Profile, ChangesNoResultAndCountsArithmeticAndMemory) {
  Profile profile;
  const auto backend = WithProfile(MakeCpuBackend(1), profile);
  ExpectAgreement(*backend);
  profile.Clear();
  const OwnedMatrix x(*backend, 500, 500);
  const OwnedMatrix out(*backend, 500, 500);
  EXPECT_EQ(backend->meter().held(), 2 * x.view().bytes());
  backend->Zero(x.view().data, x.view().bytes());
  for (int i = 0; i < 2; ++i) backend->MatMul(x.view(), x.view(), false, out.view());
  EXPECT_THAT(profile.Table(std::chrono::seconds(1)),
              testing::ContainsRegex("\nMatMul +2 +[0-9.]+ +[0-9.]+% +0\\.5 "));
}

// Several bands of rows, panels of columns and slices of depth, each with a remainder.
TEST(CpuBackend, LargeProductIsRightAndTheSameOnAnyThreadsOrRows) {
  constexpr int64_t kRows = 203;
  constexpr int64_t kColumns = 149;
  constexpr int64_t kDepth = 1301;
  std::mt19937 random(1);
  std::vector<float> values((kRows + kColumns) * kDepth);
  std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random); });
  const Matrix both{values.data(), Type::kF32, kRows + kColumns, kDepth, kDepth};
  const Matrix w = both.Rows(kRows, kColumns);
  const auto multiply = [&](int threads, int64_t rows) {
    std::vector<float> out(rows * kColumns, 1);
    MakeCpuBackend(threads)->MatMul(both.Rows(0, rows), w, true,
                                    {out.data(), Type::kF32, rows, kColumns, kColumns});
    return out;
  };
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<float> out = multiply(3, kRows);
    double worst = 0;
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      const float* row = both.Row(i / kColumns);
      const double exact = std::inner_product(row, row + kDepth, w.Row(i % kColumns), 1.0);
      worst = std::isnan(out[i]) ? INFINITY : std::max(worst, std::abs(out[i] - exact));
    }
    EXPECT_LT(worst, 2e-4) << hwy::TargetName(target);
    out.resize(7 * kColumns);
    EXPECT_EQ(out, multiply(1, 7)) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Logits, OfMinusInfinityInBothPassesAreAProbabilityOfZero) {
  const auto kl = [](float reference_first, float arm_first) {
    std::array<float, 3> reference = {reference_first, 0, 0};
    std::array<float, 3> arm = {arm_first, 0, std::log(3.0F)};
    const int32_t true_id = 1;
    TokenScore score;
    MakeCpuBackend(1)->ScoreLogits({reference.data(), Type::kF32, 1, 3, 3},
                                   {arm.data(), Type::kF32, 1, 3, 3}, 0, &true_id, &score);
    return score.Kl();
  };
  EXPECT_NEAR(kl(-INFINITY, -INFINITY), 0.5 * std::log(4.0 / 3), 1e-7);
  EXPECT_FALSE(std::isfinite(kl(0, -INFINITY)));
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
