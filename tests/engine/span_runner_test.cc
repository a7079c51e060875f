#include "engine/eval/span_runner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/reference/reference_backend.h"
#include "tests/checkpoint/host_decoded_model.h"
#include "tests/engine/test_model.h"

namespace kvlab {
namespace {

using testing::Each;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

class RunnerTest : public testing::TestWithParam<const char*> {
 protected:
  ArmResult Run(const Arm& arm, const RunnerOptions& options = {}) {
    return SpanRunner(*backend_, *model_, options).RunArm({span_, arm}, kIgnoreProgress);
  }

  // Rounding may move a value across a grid's boundary, so only the mean of the arm is held.
  static void ExpectSameFigures(const ArmResult& a, const ArmResult& b) {
    EXPECT_THAT(a.tokens.ref_log_prob, Pointwise(FloatNear(2e-4F), b.tokens.ref_log_prob));
    const double kl = Summarize(a.tokens).mean_kl;
    EXPECT_GT(kl, 1e-4);
    EXPECT_NEAR(Summarize(b.tokens).mean_kl, kl, 0.02 * kl);
  }

  std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
  std::unique_ptr<WeightSource> model_ = OpenWeights(kTestData + GetParam(), Weights::kNative);
  Span span_ = TestSpan(61, 70, 400);
  Arm arm_ = SignedArm(4, 3);
};

INSTANTIATE_TEST_SUITE_P(Models, RunnerTest,
                         testing::Values("golden/tiny-qwen35", "qwen35-odd/model", "llama/model"));

TEST_P(RunnerTest, UnquantizedArmHasNoKlAtAll) {
  const ArmResult result = Run({});
  EXPECT_THAT(result.tokens.kl, testing::AllOf(testing::SizeIs(70), Each(0)));
  EXPECT_THAT(result.tokens.top1, Each(1));
  EXPECT_EQ(result.tokens.log_prob, result.tokens.ref_log_prob);
}

TEST_P(RunnerTest, FiguresDependOnNoTileSizeShortcutOrBackend) {
  const ArmResult whole = Run(arm_);
  ExpectSameFigures(whole, Run(arm_, {.tiles = TilePlan{2, 100}}));
  ExpectSameFigures(whole, Run(arm_, {.tiles = TilePlan{37, 33, /*spill=*/true}}));
  ExpectSameFigures(whole, Run(arm_, {.shortcuts = false}));
  backend_ = MakeReferenceBackend();
  ExpectSameFigures(whole, Run(arm_));
}

TEST_P(RunnerTest, WeightsThatOnlyTheHostCanDecodeGiveTheSameBits) {
  const RunnerOptions options{.tiles = TilePlan{37, 33}};
  const ArmResult stored = Run(arm_, options);
  const std::unique_ptr<WeightSource> original = std::move(model_);
  model_ = std::make_unique<HostDecodedModel>(*original);
  EXPECT_EQ(Run(arm_, options).tokens, stored.tokens);
}

TEST_P(RunnerTest, EarlierJobsLeaveNoTrace) {
  const ArmResult fresh = Run(arm_);
  SpanRunner runner(*backend_, *model_, {});
  runner.RunArm({TestSpan(61, 70, 900), arm_}, kIgnoreProgress);
  const auto cancel_midway = [](const Progress& progress) {
    if (progress.stage == "arm" && progress.fraction > 0.7) Fail(ErrorKind::kCancelled, "stop");
  };
  EXPECT_THROW(runner.RunArm({span_, SignedArm(2, 2)}, cancel_midway), Error);
  const ArmResult again = runner.RunArm({span_, arm_}, kIgnoreProgress);
  EXPECT_EQ(again.tokens, fresh.tokens);
  EXPECT_EQ(again.layers, fresh.layers);
  EXPECT_GT(fresh.usage.reference_seconds, 0);
  EXPECT_EQ(again.usage.reference_seconds, 0);
}

TEST_P(RunnerTest, ReportsProgressAndEachLayersError) {
  std::vector<Progress> seen;
  const ArmResult result =
      SpanRunner(*backend_, *model_, {.tiles = TilePlan{50, 200}})
          .RunArm({span_, arm_}, [&](const Progress& p) { seen.push_back(p); });
  EXPECT_TRUE(std::ranges::is_sorted(seen, {}, &Progress::fraction));
  EXPECT_EQ(seen.back().fraction, 1);
  EXPECT_EQ(seen.back().scored_tokens, 70);
  EXPECT_EQ(seen.back().mean_kl, Summarize(result.tokens).mean_kl);
  ASSERT_EQ(result.layers.size(), CacheLayers(model_->config()).size());
  for (const LayerError& error : result.layers) {
    EXPECT_NEAR(error.keys, 0.09, 0.03);
    EXPECT_NEAR(error.values, 0.18, 0.05);
  }
}

TEST_P(RunnerTest, ShrinksTilesToAMemoryLimitOrSaysWhatItNeeds) {
  const ArmResult roomy = Run(arm_);
  const int64_t limit = roomy.usage.peak_device_bytes - 1;
  const ArmResult tight = Run(arm_, {.memory_limit = limit});
  EXPECT_LE(tight.usage.peak_device_bytes, limit);
  EXPECT_NE(tight.usage.tile_plan, roomy.usage.tile_plan);
  ExpectSameFigures(roomy, tight);
  EXPECT_EQ(Run(arm_, {.memory_limit = limit + 1}).usage.tile_plan, roomy.usage.tile_plan);
  EXPECT_THAT([&] { Run(arm_, {.memory_limit = 1000}); },
              ThrowsMessage<Error>(testing::ContainsRegex("needs [0-9]+ bytes.*1000 are free")));
}

TEST_P(RunnerTest, TilesDoNotDependOnTheArmBefore) {
  Arm large = arm_;
  large.values.keep = {.recent = 9};
  const RunnerOptions options{.memory_limit = Run(arm_).usage.peak_device_bytes};
  const ArmResult alone = Run(arm_, options);
  SpanRunner runner(*backend_, *model_, options);
  EXPECT_NE(runner.RunArm({span_, large}, kIgnoreProgress).usage.tile_plan, alone.usage.tile_plan);
  const ArmResult after = runner.RunArm({span_, arm_}, kIgnoreProgress);
  EXPECT_EQ(after.usage.tile_plan, alone.usage.tile_plan);
  EXPECT_EQ(after.tokens, alone.tokens);
}

TEST_P(RunnerTest, TileNoiseIsFarBelowAnyArm) {
  const NoiseResult noise =
      SpanRunner(*backend_, *model_, {}).MeasureNoise(span_, nullptr, kIgnoreProgress);
  EXPECT_LT(noise.tile_kl, 1e-9);
  EXPECT_FALSE(noise.precision_kl);
}

// A model in which one tensor starts with `value`.
class DamagedModel final : public WeightSource {
 public:
  DamagedModel(WeightSource& model, std::string name, float value)
      : model_(model), name_(std::move(name)), value_(value) {}

  const ModelConfig& config() const override { return model_.config(); }
  StoredMatrix Linear(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    return Tensor(name, rows, cols, part);
  }
  StoredMatrix Tensor(const std::string& name, int64_t rows, int64_t cols,
                      const TensorPart& part) override {
    if (name != name_) return model_.Tensor(name, rows, cols, part);
    values_.resize(rows * cols, 0.01F);
    values_[0] = value_;
    return {Encoding::kF32, rows, cols, values_.data()};
  }

 private:
  WeightSource& model_;
  std::string name_;
  float value_;
  std::vector<float> values_;
};

TEST(Runner, NaNOrInfinityFailsTheJobAndNamesTheLayer) {
  const auto backend = MakeCpuBackend(1);
  const auto model = OpenWeights(kTestData + "golden/tiny-qwen35", Weights::kNative);
  for (const auto& [tensor, place] :
       {std::pair("layers.0.linear_attn.in_proj_qkv.weight", "layer 0"),
        {"layers.1.self_attn.q_proj.weight", "layer 1"},
        {"layers.1.self_attn.k_proj.weight", "values of layer 1"},
        {"layers.2.mlp.gate_proj.weight", "layer 2"},
        {"layers.3.self_attn.v_proj.weight", "values of layer 3"},
        {"norm.weight", "the final norm"},
        {"embed_tokens.weight", "the output layer"}}) {
    for (const float value : {NAN, INFINITY}) {
      DamagedModel damaged(*model, tensor, value);
      const auto run = [&] {
        SpanRunner(*backend, damaged, {}).RunArm({TestSpan(20, 20, 99), {}}, kIgnoreProgress);
      };
      EXPECT_THAT(run, ThrowsMessage<Error>(HasSubstr(place))) << tensor << " " << value;
    }
  }
}

}  // namespace
}  // namespace kvlab
