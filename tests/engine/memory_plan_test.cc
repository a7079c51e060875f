#include "worker/model/memory_plan.h"

#include <gtest/gtest.h>

#include "standalone/random_model.h"
#include "tests/engine/test_model.h"
#include "worker/backend/cuda/cuda_backend.h"
#include "worker/model/work.h"

namespace kvlab {
namespace {

constexpr int64_t kGib = int64_t{1} << 30;

const Arm kPlain = SignedArm(4, 4);

// The studies' span of Qwen3.5-4B, on a GPU.
PassShape RealShape(const Arm& arm = kPlain) {
  PassShape shape{Qwen35Shape(1), CudaTraits({}), 2, 65536 + 4096, 4096};
  shape.tiles = {shape.backend.token_tile, shape.backend.vocab_tile};
  shape.job_bytes = [&arm](const PassShape& tiled) { return ArmCacheBytes(tiled, arm); };
  return shape;
}

TEST(MemoryPlan, RealShapeTakesUnderTwoAndAHalfGibAtFullSpeed) {
  const PassShape shape = RealShape();
  EXPECT_EQ(PlansWithin(shape, shape.tiles, 10 * kGib).front(), shape.tiles);
  EXPECT_LT(DeviceBytes(shape), 5 * kGib / 2);
  // The residual stream, its saved copy and one layer's cache alone are 0.93 GiB.
  EXPECT_GT(DeviceBytes(shape), kGib);
  RecordProperty("bytes", std::to_string(DeviceBytes(shape)));
}

TEST(MemoryPlan, SoDoesAnArmThatRanksAndKeepsTwoCopiesOfBothSides) {
  Arm arm = kPlain;
  arm.keys.keep.recent = arm.values.keep.recent = 512;
  arm.values.keep.attended = 0.05;
  EXPECT_GT(DeviceBytes(RealShape(arm)), DeviceBytes(RealShape()) + kGib / 4);
  EXPECT_LT(DeviceBytes(RealShape(arm)), 5 * kGib / 2);
}

TEST(MemoryPlan, ShrinksTilesBeforeItSpills) {
  PassShape shape = RealShape();
  const TilePlan largest = shape.tiles;
  const TilePlan smaller = PlansWithin(shape, largest, DeviceBytes(shape) - 1).front();
  EXPECT_LT(smaller.tokens, largest.tokens);
  EXPECT_FALSE(smaller.spill);
  shape.tiles = PlansWithin(shape, largest, 5 * kGib / 4).front();
  EXPECT_TRUE(shape.tiles.spill);
  EXPECT_LE(DeviceBytes(shape), 5 * kGib / 4);
}

TEST(Work, RealArmNeedsWhatItsShapeGivesByHand) {
  EXPECT_NEAR(ArmFlops(Qwen35Shape(1), 65536, 4096) / 1e12, 725, 2);
}

}  // namespace
}  // namespace kvlab
