#include "engine/model/memory_plan.h"

#include <gtest/gtest.h>

#include "common/experiment/layers.h"
#include "common/experiment/match_bits.h"
#include "common/reader/built_in.h"
#include "common/reader/parser.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "engine/model/work.h"
#include "engine/probes/probes.h"
#include "standalone/random_model.h"
#include "tests/engine/test_model.h"

namespace kvlab {
namespace {

constexpr int64_t kGib = int64_t{1} << 30;

const Arm kPlain = SignedArm(4, 4);

// The studies' span of Qwen3.5-4B, on a GPU.
PassShape RealShape(const Arm& arm = kPlain) {
  PassShape shape{Qwen35Shape(1), CudaTraits({}), 2, 65536 + 4096, 4096};
  shape.tiles = {shape.backend.token_tile, shape.backend.vocab_tile};
  shape.job_bytes = [&arm](const AttentionShape& tiled, int layer) {
    return ArmCacheBytes(tiled, arm, layer);
  };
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

constexpr int64_t kMillion = 1'000'000;

// The plan that a job of a million tokens takes with 9 GiB. Throws if there is none.
PassShape MillionPlan(const decltype(PassShape::job_bytes)& job_bytes) {
  PassShape shape = RealShape();
  shape.length = kMillion;
  shape.job_bytes = job_bytes;
  const TilePlan largest = shape.tiles;
  shape.tiles = PlansWithin(shape, largest, 9 * kGib).front();
  EXPECT_EQ(shape.tiles, (TilePlan{largest.tokens, largest.vocab, /*spill=*/true}));
  return shape;
}

PassShape MillionPlan(const Arm& arm) {
  return MillionPlan(
      [arm](const AttentionShape& tiled, int layer) { return ArmCacheBytes(tiled, arm, layer); });
}

TEST(MemoryPlan, EveryBuiltInJobFitsNineGibAtAMillionTokensWithFullTiles) {
  const ModelConfig config = Qwen35Shape(1);
  int64_t most = 0;
  for (const BuiltIn& file : BuiltIns()) {
    SCOPED_TRACE(file.name);
    const Experiment experiment =
        ResolveLayers(ParseExperiment(file.text, "built-in", "/").experiment, CachesOf(config));
    for (const Arm& arm : experiment.arms) {
      const int64_t context = kMillion - experiment.spans.scored;
      most = std::max(most,
                      DeviceBytes(MillionPlan(ResolveArm(experiment, arm, CachesOf(config),
                                                         CountedSpan(experiment.spans, context)))));
    }
    for (const Probe& probe : experiment.probes) {
      MillionPlan([&](const AttentionShape& tiled, int) { return ProbeBytes(tiled, probe); });
    }
    // As if the calibration text were that long too.
    MillionPlan([&](const AttentionShape& tiled, int layer) {
      return FitterBytes(tiled, experiment, layer);
    });
  }
  const PassShape plain = MillionPlan(kPlain);
  EXPECT_GT(most, DeviceBytes(plain));
  EXPECT_EQ(PinnedHostBytes(plain), 2 * kMillion * 2560 * 2);
  RecordProperty("plain", std::to_string(DeviceBytes(plain)));
  RecordProperty("largest", std::to_string(most));
}

TEST(MemoryPlan, SoDoesAnArmWithAllThatTakesMemory) {
  const Codec codec{.grid = "signed",
                    .bits = 4,
                    .basis = Basis::kOutput,
                    .ledger = KeyGrouping::kKmeans,
                    .ledger_groups = 4096};
  Arm arm{.keys = {codec, {.high = codec, .demote = Demote::kStored, .recent = 512}}};
  arm.values = arm.keys;
  arm.values.keep.attended = 0.05;
  RecordProperty("million", std::to_string(DeviceBytes(MillionPlan(arm))));
  RecordProperty("usual", std::to_string(DeviceBytes(RealShape(arm))));
}

TEST(MemoryPlan, IsLinearInTheSpanAndFlatInTheLayers) {
  const auto bytes = [](int64_t length, int layers = 32) {
    PassShape shape = RealShape();
    shape.length = length;
    shape.config.layers.resize(layers, shape.config.layers.back());
    return DeviceBytes(shape);
  };
  // Two streams of the hidden size, and one layer's keys and values.
  constexpr int64_t kTokenBytes = (2 * 2560 + 2 * 4 * 256) * 2;
  EXPECT_EQ(bytes(kMillion) - bytes(100'000), 900'000 * kTokenBytes);
  EXPECT_EQ(bytes(100'000, 320), bytes(100'000));
}

TEST(MemoryPlan, ScoringMoreTokensAddsOnlyTheirHiddenStates) {
  PassShape shape = RealShape();
  shape.scored = shape.tiles.tokens;
  const int64_t one_tile = DeviceBytes(shape);
  shape.scored = 16384;
  EXPECT_EQ(DeviceBytes(shape) - one_tile, 2 * (16384 - shape.tiles.tokens) * 2560 * 2);
  shape.config.vocab = shape.tiles.vocab;
  EXPECT_EQ(DeviceBytes(shape) - one_tile, 2 * (16384 - shape.tiles.tokens) * 2560 * 2);
}

TEST(Work, RealArmNeedsWhatItsShapeGivesByHand) {
  EXPECT_NEAR(ArmFlops(Qwen35Shape(1), 65536, 4096) / 1e12, 725, 2);
}

}  // namespace
}  // namespace kvlab
