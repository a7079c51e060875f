#include "common/experiment/match_bits.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "common/base/spelling.h"
#include "common/experiment/checks.h"
#include "common/job/job_plan.h"
#include "common/quantizer/bits.h"
#include "common/reader/overrides.h"
#include "tests/common/refusal.h"

namespace kvlab {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

// The keep rule is on line 9.
Draft WithKeep(const std::string& rule) {
  return ParseExperiment(fmt::format(R"(name = "x"
model.source = "owner/model"
text.source = "wikitext-2:test"
spans = {{ context = [90, 190], scored = 10, ends = [200] }}
quantizer.two = {{ grid = "signed", bits = 2 }}
[[arm]]
name = "window"
values.like = "two"
values.keep = {{ {} }}
[[arm]]
name = "three"
values = {{ like = "two", bits = 3 }}
[[arm]]
name = "wide"
values = {{ like = "two", group = 64 }}
)",
                                     rule),
                         "x.toml", ".");
}

Experiment With(const Draft& draft, const Overrides& overrides) {
  return ApplyOverrides(draft, overrides, ".").experiment;
}

// What a worker is handed.
Arm Leased(const Experiment& experiment, const std::string& arm, int head_dim, int64_t context) {
  const int64_t end = experiment.spans.ends.front();
  const Prepared prepared{.caches = UniformCaches({0}, 1, head_dim),
                          .tokens = std::vector<int32_t>(end),
                          .samples = CutSamples(experiment.spans)};
  CheckFitsCaches(experiment, prepared.caches);
  const JobInput input =
      SpanInput({0, JobKind::kArm, {context, {}, end}, arm}, experiment, prepared, prepared.tokens);
  return std::get<ArmBatch>(input).arms.at(0);
}

TEST(MatchBits, HandsTheWorkerAPlainWindowForEachContextEvenWithoutTheNamedArm) {
  const Draft draft = WithKeep(R"(match_bits = "three")");
  const Experiment alone = With(draft, {.arms = "window"});
  EXPECT_THAT(NamesOf(alone.arms), ElementsAre("window"));
  EXPECT_THAT(NamesOf(alone.matched_arms), ElementsAre("three"));
  for (const Experiment& experiment : {draft.experiment, alone}) {
    // One spare bit for each token, and 13.5 more for each token in the window.
    EXPECT_EQ(Leased(experiment, "window", 64, 90).values.keep, (Keep{.recent = 7}));
    EXPECT_EQ(Leased(experiment, "window", 64, 190).values.keep, (Keep{.recent = 14}));
  }
}

TEST(MatchBits, AgreesWithAnExactCountOfBitsAlsoWhereTheyAreEqual) {
  std::mt19937 random(1);
  const auto pick = [&](int most) { return 1 + static_cast<int>(random() % most); };
  constexpr int kHead = 96;
  const auto grid = [](int bits) { return Codec{.grid = "signed", .bits = bits, .group = kHead}; };
  for (int trial = 0; trial < 2000; ++trial) {
    const int length = 6 * pick(10);
    const int context = pick(length - 1);
    const Quantizer own{grid(pick(4)),
                        {.high = grid(pick(8)), .sinks = pick(4) - 1, .block = pick(3)}};
    const Quantizer target{grid(pick(5)), {.high = grid(pick(8)), .recent = pick(length) - 1}};
    const auto count = [&](const Quantizer& quantizer, int64_t recent) {
      const Keep& keep = quantizer.keep;
      int peak = 0;
      for (int query = context - 1; query < length; ++query) {
        int bits = 0;
        for (int t = 0; t <= query; ++t) {
          const int64_t leaves = (t / keep.block + 1) * keep.block - 1 + recent;
          bits +=
              kHead * (t < keep.sinks || query < leaves ? keep.high : quantizer.codec).bits + 16;
        }
        peak = std::max(peak, bits);
      }
      return peak;
    };
    std::optional<int64_t> expected;
    const int budget = count(target, target.keep.recent);
    for (int recent = 0; recent <= length; ++recent) {
      if (count(own, recent) <= budget) expected = recent;
    }
    ASSERT_EQ(
        LargestRecent(own, target, Side::kValues, UniformCaches({0}, 1, kHead), {context, length}),
        expected)
        << "trial " << trial;
  }
}

TEST(MatchBits, IsRefusedByNameWithFileAndLine) {
  for (const auto& refused : std::map<std::string, std::string>{
           {R"(match_bits = "thre")", R"(did you mean "three"?)"},
           {R"(match_bits = "")", "match_bits"},
           {R"(match_bits = "window")", R"("window", whose values use match_bits)"},
           {R"(match_bits = "three", recent = 0)", "recent has no meaning beside match_bits"}}) {
    EXPECT_THAT(Refusal([&] { WithKeep(refused.first); }),
                AllOf(StartsWith("x.toml:9: "), HasSubstr(refused.second)));
  }
}

TEST(MatchBits, IsRefusedAtAHeadSizeWhereNoWindowIsCheapEnough) {
  const Experiment experiment = WithKeep(R"(match_bits = "wide")").experiment;
  EXPECT_EQ(Leased(experiment, "window", 32, 90).values.keep.recent, 0);
  EXPECT_THAT(Refusal([&] { CheckFitsCaches(experiment, UniformCaches({0}, 1, 64)); }),
              AllOf(HasSubstr(R"(arm "window")"), HasSubstr("take 2.25 bits"),
                    HasSubstr("even recent = 0 takes 2.5")));
}

double StudyBits(const Experiment& experiment, const std::string& arm, Side side) {
  return ExpectedBits(Leased(experiment, arm, 256, 65536).side(side), 256, {65536, 65536 + 4096});
}

// Figures as the reports print them (Andrew Rose, 2026).
TEST(BuiltIns, E22iHasTheBitsOfItsReport) {
  const Experiment e22i = OpenExperiment("e22i").experiment;
  const std::map<std::string, double> printed{
      {"plain4", 4.5},     {"plain3", 3.5}, {"rot3", 3.5},  {"dict5-rot", 3.16},
      {"dict6-rot", 3.19}, {"dict5", 3.16}, {"dict6", 3.19}};
  ASSERT_EQ(e22i.arms.size(), printed.size());
  for (const auto& [arm, bits] : printed) {
    EXPECT_NEAR(StudyBits(e22i, arm, Side::kKeys), bits, 0.005) << arm;
    EXPECT_NEAR(StudyBits(e22i, arm, Side::kValues), bits, 0.005) << arm;
  }
}

// Its report gives classes of arms, not a table: 2.06, 2.125, about 2.25 and up to 2.5 bits.
TEST(BuiltIns, E22oHasTheBitsOfItsReport) {
  const Experiment e22o = OpenExperiment("e22o").experiment;
  const std::map<double, std::vector<std::string>> printed{
      {4.5, {"plain4"}},
      {4.125, {"v4"}},
      {2.5, {"attended-18", "output-80", "hadamard-80"}},
      {2.26, {"attended-causal"}},  // At its peak; 2.25 at the last query.
      {2.25, {"attended-6", "output-16", "hadamard-16"}},
      {2.125, {"v2", "gain-variance", "gain-search"}},
      {2.06, {"v2-g256", "ledger-sign", "ledger-kmeans", "ledger-random"}}};
  size_t checked = 0;
  for (const auto& [bits, arms] : printed) {
    for (const std::string& arm : arms) {
      EXPECT_NEAR(StudyBits(e22o, arm, Side::kValues), bits, 0.005) << arm;
      EXPECT_EQ(StudyBits(e22o, arm, Side::kKeys), arm == "plain4" ? 4.5 : 4.125) << arm;
      ++checked;
    }
  }
  EXPECT_EQ(checked, e22o.arms.size());
}

TEST(BuiltIns, WindowControlsTheCausalArmOfE22o) {
  const Draft window = OpenExperiment("window");
  EXPECT_EQ(Leased(window.experiment, "attended-causal", 256, 65536),
            Leased(OpenExperiment("e22o").experiment, "attended-causal", 256, 65536));
  const Experiment shorter = With(window, {.context = "4096", .scored = "512"});
  for (const char* arm : {"window-matched", "window-matched-stored"}) {
    // At its peak it holds what 639 tokens, 7 of each earlier block and the pins' flags cost.
    EXPECT_EQ(Leased(window.experiment, arm, 256, 65536).values.keep.recent, 4451);
    EXPECT_EQ(Leased(shorter, arm, 64, 4096).values.keep.recent, 766);
    EXPECT_EQ(Leased(With(window, {.smoke = true}), arm, 64, 768).values.keep.recent, 593);
  }
}

TEST(BuiltIns, RecallHasTheArmsAndSpansOfWindow) {
  const Experiment window = OpenExperiment("window").experiment;
  const Experiment recall = With(OpenExperiment("recall"), {.recall = "none"});
  EXPECT_EQ(recall.arms, window.arms);
  EXPECT_EQ(recall.spans, window.spans);
  EXPECT_EQ(recall.model, window.model);
  EXPECT_EQ(recall.text, window.text);
}

TEST(BuiltIns, AllFitASmallModelOnShortSpans) {
  for (const char* name : {"e22i", "e22n", "e22o", "window", "kv-split", "recall", "baselines"}) {
    for (const Overrides& overrides :
         {Overrides{.context = "4096", .scored = "512"}, Overrides{.smoke = true}}) {
      EXPECT_EQ(Refusal([&] {
                  CheckFitsCaches(With(OpenExperiment(name), overrides), UniformCaches({0}, 1, 64));
                }),
                "");
    }
  }
}

}  // namespace
}  // namespace kvlab
