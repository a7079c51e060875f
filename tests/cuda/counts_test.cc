// Holds full-size jobs to limits on what they ask of a GPU. The counts are exact, and nothing is
// timed.

#include <gmock/gmock.h>

#include "engine/backend/owned_matrix.h"
#include "engine/model/work.h"
#include "standalone/random_model.h"
#include "tests/cuda/counted_jobs.h"

namespace kvlab {
namespace {

constexpr int64_t kCountedContext = 65536;
constexpr int64_t kCountedScored = 4096;

TEST(Counts, AreThoseOfAProductByHand) {
  const EmulatedCard card = EmulatedCards().front();
  CountedCard counted(card);
  constexpr int64_t kSide = 8192;
  const OwnedMatrix x(counted.backend(), kSide, kSide);
  counted.backend().MatMul(x.view(), x.view(), false, x.view());
  DownloadFloats(counted.backend(), x.view().Rows(0, 1));
  const CountedJob job = counted.Take();
  EXPECT_EQ(job.counts.all.launches, 1);
  EXPECT_EQ(job.counts.synchronizations, 1);
  EXPECT_EQ(job.counts.bus_bytes, 2 * kSide);
  EXPECT_EQ(job.counts.kernels.at("cuBLAS").bytes, 6 * kSide * kSide);
  EXPECT_EQ(job.counts.all.flops, 2 * kSide * kSide * kSide);
  EXPECT_NEAR(job.roofline_seconds(), job.counts.all.flops / card.speed.tensor_flops, 1e-4);
}

class FullSize : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Models, FullSize, testing::ValuesIn(kPublishedShapes));

TEST_P(FullSize, JobsKeepAnH200Busy) {
  const EmulatedCard card = EmulatedCards().back();
  RandomModel model(PublishedShape(GetParam()), Weights::kNf4);
  CountedCard counted(card);
  RandomJobs jobs(counted.backend(), model, kCountedContext, kCountedScored);
  const auto count = [&](const char* job) { return counted.Take(jobs.Run(job).usage); };
  const auto weights = static_cast<double>(CheckTensors(model).Bytes(Weights::kNf4));
  EXPECT_NEAR(count("plain4").weight_bytes, weights, weights / 100);

  const CountedJob plain = count("plain4");
  const double flops = ArmWork(model.config(), kCountedContext, kCountedScored, {}).total();
  EXPECT_EQ(plain.weight_bytes, 0);
  EXPECT_GT(plain.counts.all.flops, flops);
  EXPECT_LT(plain.roofline_seconds(), 1.3 * flops / card.speed.tensor_flops);

  const CountedJob evicting = count("evict");
  const CountedJob branches = count("branches");
  const double further =
      (branches.roofline_seconds() - evicting.roofline_seconds()) / (kBranches - 1);
  EXPECT_LT(further, plain.roofline_seconds() / 5);
  for (const CountedJob& job : {plain, evicting, branches, count("kvarn-k4v2"), count("survey")}) {
    EXPECT_LT(job.counts.all.launches, 20000);
    EXPECT_FALSE(job.counts.kernels.contains("attention softmax")) << "the general attention ran";
  }
}

TEST(Counts, BranchesShareTheUploadOfWeightsThatDoNotFit) {
  const EmulatedCard card = EmulatedCards().front();
  RandomModel model(PublishedShape("qwen3.5-35b-a3b", 2, 8), Weights::kNative);
  CountedCard counted(card);
  constexpr int64_t kLimit = int64_t{5} << 29;
  RandomJobs jobs(counted.backend(), model, kCountedContext, kCountedScored, kLimit);
  const auto count = [&](const char* job) { return counted.Take(jobs.Run(job).usage); };
  count("plain4");
  const CountedJob one = count("evict");
  const CountedJob several = count("branches");
  // Each arm is scored by itself, and uploads the final norm and the head for that.
  const int64_t head = (4 + 2 * model.config().vocab) * model.config().hidden;
  EXPECT_GT(one.weight_bytes, 4 * head);
  EXPECT_EQ(several.weight_bytes, one.weight_bytes + (kBranches - 1) * head);
  EXPECT_LE(several.usage.peak_device_bytes, kLimit);
}

}  // namespace
}  // namespace kvlab
