#include <gmock/gmock.h>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "engine/backend/reference/reference_backend.h"
#include "engine/model/memory_plan.h"
#include "engine/model/work.h"
#include "tests/engine/test_model.h"

namespace kvlab {
namespace {

class Family : public testing::TestWithParam<const char*> {
 protected:
  ArmResult Run(const Arm& arm, const RunnerOptions& options) {
    return SpanRunner(*backend_, *model_, options).RunArm({span_, arm}, kIgnoreProgress);
  }

  bool is_latent() const { return IsLatent(CachesOf(model_->config())); }

  std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
  std::unique_ptr<WeightSource> model_ =
      OpenWeights(kTestData + "families/" + GetParam(), Weights::kNative);
  Span span_ = TestSpan(450, 251, 800);
};

INSTANTIATE_TEST_SUITE_P(Models, Family,
                         testing::Values("mistral", "ministral3", "phi3", "gemma3", "gemma4-shared",
                                         "gemma4-moe", "qwen3-moe", "qwen35-moe", "gpt-oss",
                                         "gpt-oss-bf16", "qwen3-next", "latent-deepseek",
                                         "latent-glm"));

// Tiles of 12 make several stretches, and several batches of experts.
TEST_P(Family, StretchesAndBatchesChangeNoFigure) {
  Arm arm = SignedArm(4, 2);
  arm.keys = {{.grid = "signed", .bits = 4, .group = 8, .axis = Axis::kChannel},
              {.recent = 3, .block = 8},
              /*before_rope=*/true};
  arm.values.keep = {.recent = 5, .sinks = 200};
  const ArmResult cut = Run(arm, {.tiles = TilePlan{12, 100}});
  const ArmResult whole = Run(arm, {.shortcuts = false});
  EXPECT_THAT(cut.tokens.ref_log_prob,
              testing::Pointwise(testing::FloatNear(2e-4F), whole.tokens.ref_log_prob));
  const double kl = Summarize(whole.tokens).mean_kl;
  EXPECT_GT(kl, 1e-5);
  EXPECT_NEAR(Summarize(cut.tokens).mean_kl, kl, 0.02 * kl);
  EXPECT_EQ(std::pair(cut.key_bits, cut.value_bits), std::pair(whole.key_bits, whole.value_bits));
  ASSERT_EQ(cut.layers.size(), whole.layers.size());
  EXPECT_NEAR(cut.layers[0].keys, whole.layers[0].keys, 1e-6);
  EXPECT_NEAR(cut.layers[0].values, whole.layers[0].values, 1e-6);
}

TEST_P(Family, AReferenceOfTheWholeSpanServesAnArmInStretches) {
  SpanRunner runner(*backend_, *model_, {.tiles = TilePlan{12, 100}});
  Arm ranked = SignedArm(4, 3);
  ranked.values.keep = {.attended = is_latent() ? 0 : 0.25, .block = 8};
  runner.RunArm({span_, ranked}, kIgnoreProgress);
  const ArmResult plain = runner.RunArm({span_, {}}, kIgnoreProgress);
  EXPECT_EQ(plain.usage.reference_seconds, 0);
  EXPECT_EQ(plain.tokens.log_prob, plain.tokens.ref_log_prob);
}

TEST_P(Family, SharingAPassChangesNoFigureOfAnEvictingArm) {
  std::vector<Arm> arms;
  for (const char* method : {"snapkv", "expected_attention", "keydiff"}) {
    arms.push_back({.evict = Eviction{.method = method, .ratio = 0.7}});
  }
  if (is_latent()) {
    for (const size_t i : {0, 1, 2})
      arms[i].evict = {.method = "streaming_llm", .ratio = 0.3 * static_cast<double>(i + 1)};
  }
  span_ = TestSpan(250, 51, 800);
  const RunnerOptions options{.tiles = TilePlan{12, 100}};
  SpanRunner runner(*backend_, *model_, options);
  std::vector<ArmResult> results;
  while (results.size() < arms.size()) {
    const ArmBatch rest{{span_}, {arms.begin() + std::ssize(results), arms.end()}};
    std::ranges::move(runner.RunArms(rest, kIgnoreProgress).results, std::back_inserter(results));
  }
  for (auto arm = arms.begin(); arm != arms.end(); ++arm) {
    const ArmResult& shared = results[arm - arms.begin()];
    const ArmResult alone = Run(*arm, options);
    EXPECT_EQ(shared.tokens, alone.tokens);
    EXPECT_EQ(std::tie(shared.key_bits, shared.layers), std::tie(alone.key_bits, alone.layers));
  }
}

TEST_P(Family, APackGivesEachSampleItsOwnFigures) {
  std::vector pack{TestSpan(30, 9, 100), TestSpan(250, 20, 800), TestSpan(1, 1, 50)};
  pack[1].answers = {{252, 255}, {255, 256}, {260, 270}};
  Arm arm = SignedArm(8, 8);
  arm.values.keep = {.recent = 5, .sinks = 2};
  arm.evict = {.method = "streaming_llm", .ratio = 0.5};
  const RunnerOptions options{.tiles = TilePlan{12, 100}};
  SpanRunner runner(*backend_, *model_, options);
  const auto later =
      runner.RunArms({.samples = pack, .arms = {arm}, .first = 1}, kIgnoreProgress).results;
  const auto all = runner.RunArms({pack, {arm}}, kIgnoreProgress).results;
  ASSERT_EQ(later.size(), 2);
  EXPECT_EQ(later[1].tokens, all.at(2).tokens);
  for (const int place : {1, 0, 2}) {
    span_ = pack[place];
    const ArmResult& packed = place == 0 ? all[0] : later[place - 1];
    const ArmResult alone = Run(arm, options);
    EXPECT_EQ(packed.usage.reference_seconds > 0, place == 1);
    EXPECT_THAT(packed.tokens.log_prob,
                testing::Pointwise(testing::FloatNear(2e-4F), alone.tokens.log_prob));
    EXPECT_EQ(packed.tokens.answers, alone.tokens.answers);
    EXPECT_EQ(packed.value_bits, alone.value_bits);
  }
}

TEST_P(Family, TheReferenceBackendAgrees) {
  span_ = TestSpan(61, 70, 400);
  const ArmResult cpu = Run({}, {});
  backend_ = MakeReferenceBackend();
  EXPECT_THAT(Run({}, {}).tokens.log_prob,
              testing::Pointwise(testing::FloatNear(2e-4F), cpu.tokens.log_prob));
}

TEST(Survey, CodingOnlyAWindowAndSharingWorkChangeNoFigure) {
  const auto backend = MakeCpuBackend(1);
  const auto model = OpenWeights(kTestData + "families/gemma3", Weights::kNative);
  const auto errors = [&](const std::vector<Arm>& arms) {
    std::vector<double> of_last;
    size_t place = 0;
    for (const ProbeFigure& figure :
         SpanRunner(*backend, *model, {})
             .RunProbes({.span = TestSpan(300, 30, 400), .arms = arms}, kIgnoreProgress)
             .figures) {
      EXPECT_EQ(figure.probe, arms[place++ % arms.size()].name);
      if (figure.probe == arms.back().name) of_last.push_back(figure.value);
    }
    return of_last;
  };
  Arm plain = SignedArm(3, 3);
  plain.keys = {{.grid = "signed", .bits = 3, .group = 16, .axis = Axis::kChannel},
                {.recent = 5, .sinks = 2, .block = 16},
                true};
  // This arm pins no token, but its ranking makes the survey code the whole span.
  Arm whole = plain;
  whole.values.keep.attended = 1e-9;
  EXPECT_THAT(errors({plain}), testing::Each(testing::Gt(0)));
  EXPECT_EQ(errors({plain}), errors({whole}));

  Arm first{"first", {}, {plain.values.codec, {.recent = 4, .attended = 0.25, .block = 8}}};
  Arm second = first;
  second.name = "second";
  second.values.keep.attended = 0.5;
  EXPECT_EQ(errors({first, second}), errors({second}));
  second.values.keep.recent = 20;
  EXPECT_EQ(errors({first, second}), errors({second}));

  // Arms that differ only in their windows and sinks share their codes, in whatever order they
  // come.
  std::vector<Arm> arms;
  for (const Keep& keep : {Keep{.recent = 4, .sinks = 310},
                           {.recent = 2},
                           {.sinks = 1},
                           {},
                           {.recent = 9, .sinks = 305},
                           {.recent = 2, .block = 4}}) {
    arms.push_back({std::to_string(arms.size()), {first.values.codec, keep}});
  }
  for (size_t i = 0; i < arms.size(); ++i) {
    std::ranges::rotate(arms, arms.begin() + 1);
    EXPECT_EQ(errors(arms), errors({arms.back()})) << arms.back().name;
  }
}

TEST(Branches, UnderAWindowAndWithExpertsGiveTheBitsOfSeparatePasses) {
  const auto backend = MakeCpuBackend(1);
  const Span span = TestSpan(330, 40, 400);
  std::vector<Arm> arms(3);
  for (int i = 0; i < 3; ++i) arms[i].evict = {.method = "knorm", .ratio = 0.25 * (i + 1)};
  for (const char* family : {"gpt-oss", "gemma4-moe", "qwen35-moe"}) {
    const auto model = OpenWeights(kTestData + "families/" + family, Weights::kNative);
    SpanRunner runner(*backend, *model, {.tiles = TilePlan{7, 300}});
    const BatchResult together = runner.RunArms({{span}, arms}, kIgnoreProgress);
    ASSERT_EQ(together.results.size(), arms.size());
    EXPECT_EQ(together.results.back().tokens,
              runner.RunArm({span, arms.back()}, kIgnoreProgress).tokens)
        << family;
  }
}

// With the sizes of the published models. Absent keys are those of transformers' defaults.
constexpr const char* kQwen35With35Billion = R"({"model_type": "qwen3_5_moe"})";
constexpr const char* kGptOssWith120Billion = R"({"model_type": "gpt_oss"})";
constexpr const char* kGemma4With31Billion = R"({"model_type": "gemma4", "hidden_size": 5376,
    "intermediate_size": 21504, "num_hidden_layers": 60, "num_attention_heads": 32,
    "num_key_value_heads": 16, "num_global_key_value_heads": 4, "attention_k_eq_v": true,
    "sliding_window": 1024, "hidden_size_per_layer_input": 0})";

PassShape OnACard(const char* config, int64_t length, const Arm& arm) {
  PassShape shape{ParseModelConfig(config), CudaTraits({}), 2, length, 4096};
  shape.tiles = LargestTiles(shape.config, shape.backend);
  shape.job_bytes = [arm](const AttentionShape& tiled, int layer) {
    return ArmCacheBytes(tiled, arm, layer);
  };
  shape.coded_together = [arm](int layer) { return CodedTogether(arm, layer); };
  return shape;
}

TEST(MemoryPlan, LargeModelsFitNineGibAtFullSpeed) {
  Arm ranked = SignedArm(4, 4);
  ranked.keys.keep.recent = ranked.values.keep.recent = 512;
  ranked.values.keep.attended = 0.05;
  for (const auto& [name, config] : {std::pair("qwen", kQwen35With35Billion),
                                     {"gemma", kGemma4With31Billion},
                                     {"gpt-oss", kGptOssWith120Billion}}) {
    const int64_t plain = DeviceBytes(OnACard(config, 65536 + 4096, SignedArm(4, 4)));
    const int64_t most = DeviceBytes(OnACard(config, 65536 + 4096, ranked));
    EXPECT_LT(std::max(plain, most), int64_t{9} << 30) << name;
    RecordProperty(name, fmt::format("{} {}", plain, most));
  }
}

TEST(MemoryPlan, UnderAWindowOnlyTheResidualStreamGrowsWithTheSpan) {
  constexpr const char* kMistral = R"({"model_type": "mistral"})";
  Arm arm = SignedArm(4, 4);
  arm.values.keep = {.recent = 128, .sinks = 4, .block = 32};
  const auto bytes = [&](int64_t length) { return DeviceBytes(OnACard(kMistral, length, arm)); };
  EXPECT_EQ(bytes(1'000'000) - bytes(100'000), int64_t{900'000} * 4096 * 2);
  const auto attention = [&](int64_t context) {
    return ReferenceWork(ParseModelConfig(kMistral), context, 4096).attention;
  };
  EXPECT_NEAR(attention(1'000'000) / attention(100'000), 10, 0.3);
}

TEST(MemoryPlan, IsAlmostFlatInTheExperts) {
  const auto bytes = [](int experts) {
    const std::string config = fmt::format(
        R"({{"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": {}}})",
        experts);
    return DeviceBytes(OnACard(config.c_str(), 69632, {}));
  };
  EXPECT_LT(bytes(128) - bytes(16), 4 << 20);
}

}  // namespace
}  // namespace kvlab
