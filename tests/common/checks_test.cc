// What only the coordinator or the prepare job meets. tests/client/ has the faults of files.
#include "common/experiment/checks.h"

#include <gmock/gmock.h>

#include "common/base/spelling.h"
#include "tests/common/refusal.h"

namespace kvlab {
namespace {

using testing::HasSubstr;

Experiment WithValues(const Codec& codec) {
  return {.name = "study",
          .model = {.source = "owner/model"},
          .spans = {.contexts = {100}, .scored = 10, .ends = {110}},
          .calibration = Calibration{.tokens = 50},
          .arms = {{.name = "a", .values = {.codec = codec}}}};
}

std::string HeadRefusal(const Codec& codec, int head_dim) {
  CheckExperiment(WithValues(codec));
  return Refusal([&] { CheckFitsCaches(WithValues(codec), UniformCaches({0}, 1, head_dim)); });
}

TEST(CheckExperiment, NamesTheKeyOfAFault) {
  try {
    CheckExperiment(WithValues({.grid = "lattice", .bits = 2}));
    FAIL();
  } catch (const ExperimentFault& fault) {
    EXPECT_EQ(fault.path(), "arm/0/values/grid");
    EXPECT_THAT(fault.what(),
                testing::ContainsRegex("allowed: none, .*signed, zero_point, dictionary"));
  }
}

TEST(CheckExperiment, RefusesAnEmptyMessage) {
  EXPECT_THAT(Refusal([] { CheckExperiment({}); }), HasSubstr("name has 0 bytes"));
}

TEST(CheckExperiment, LetsAGapOutliveItsArmsOnlyAfterAnOverride) {
  Experiment experiment = WithValues({});
  experiment.gaps = {{"gap", "a", "gone"}};
  EXPECT_THAT(Refusal([&] { CheckExperiment(experiment); }), HasSubstr("to is \"gone\""));
  experiment.overridden = {"arms"};
  EXPECT_NO_THROW(CheckExperiment(experiment));
}

TEST(CheckExperiment, NeedsCalibrationTokensForAChannelGroupOfKmeans) {
  Experiment experiment =
      WithValues({.grid = "kmeans", .bits = 2, .group = 51, .axis = Axis::kChannel});
  experiment.arms[0].values.keep.block = 51;
  EXPECT_THAT(Refusal([&] { CheckExperiment(experiment); }),
              testing::ContainsRegex("group is 51; .* there are 50"));
  experiment.calibration = Calibration{.tokens = 51};
  EXPECT_NO_THROW(CheckExperiment(experiment));
  EXPECT_NO_THROW(CheckExperiment(WithValues({.grid = "kmeans", .bits = 2, .group = 51})));
}

TEST(CheckFitsHead, NeedsDictionaryGroupsOfOneSize) {
  const Codec codec{.grid = "dictionary", .bits = 3, .dictionary_bits = 5};
  EXPECT_EQ(HeadRefusal(codec, 96), "");
  EXPECT_THAT(HeadRefusal(codec, 80), HasSubstr("head size of 80 unevenly"));
}

TEST(CheckFitsHead, NeedsAValueThatIsNoOutlierInEachGroup) {
  const Codec codec{.grid = "signed", .bits = 2, .outliers = 4, .boost = 0.0625, .boost_bits = 3};
  EXPECT_EQ(HeadRefusal(codec, 80), "");
  EXPECT_THAT(HeadRefusal(codec, 64), HasSubstr("a group of 4 values"));
}

TEST(CheckFitsHead, NeedsADirectionForEachSignAndOneThatIsNotBoosted) {
  const Codec ledger{.grid = "signed", .bits = 2, .ledger = KeyGrouping::kSign};
  EXPECT_EQ(HeadRefusal(ledger, 6), "");
  EXPECT_THAT(HeadRefusal(ledger, 5), HasSubstr("takes 6 signs"));
  EXPECT_THAT(HeadRefusal({.grid = "signed", .bits = 2, .boost = 0.999, .boost_bits = 3}, 64),
              HasSubstr("all 64 directions"));
}

TEST(CheckFitsHead, NeedsWholeBlocksOfAFormatThatHasScales) {
  EXPECT_EQ(HeadRefusal({.grid = "q4_0", .bits = 4}, 96), "");
  EXPECT_THAT(HeadRefusal({.grid = "q4_0", .bits = 4}, 80), HasSubstr("blocks of 32 do not"));
  EXPECT_EQ(HeadRefusal({.grid = "nvfp4", .bits = 4, .group = 16}, 80), "");
  EXPECT_EQ(HeadRefusal({.grid = "fp8", .bits = 8}, 7), "");
}

TEST(CheckFitsHead, NeedsWholeHadamardBlocksOnEitherAxis) {
  Experiment experiment =
      WithValues({.grid = "q4_0", .bits = 4, .basis = Basis::kHadamard, .hadamard_width = 16});
  Codec& codec = experiment.arms[0].values.codec;
  codec.axis = Axis::kChannel;
  EXPECT_NO_THROW(CheckFitsCaches(experiment, UniformCaches({0}, 1, 80)));
  for (const Axis axis : {Axis::kToken, Axis::kChannel}) {
    codec.axis = axis;
    codec.hadamard_width = 128;
    EXPECT_THAT(Refusal([&] { CheckFitsCaches(experiment, UniformCaches({0}, 1, 96)); }),
                HasSubstr("width is 128, which"));
  }
}

TEST(NeedsCalibration, HoldsForWhatIsFittedOnText) {
  EXPECT_TRUE(NeedsCalibration({.grid = "kmeans"}));
  EXPECT_FALSE(NeedsCalibration({.grid = "lloyd_max"}));
  EXPECT_TRUE(NeedsCalibration({.grid = "dictionary"}));
  EXPECT_TRUE(NeedsCalibration({.grid = "signed", .ledger = KeyGrouping::kKmeans}));
  EXPECT_TRUE(NeedsCalibration({.grid = "signed", .gain_rule = GainRule::kVariance}));
  EXPECT_FALSE(
      NeedsCalibration({.grid = "signed", .basis = Basis::kOutput, .ledger = KeyGrouping::kSign}));
}

TEST(Spelling, MakesControlCharactersInertAndKeepsOtherText) {
  EXPECT_EQ(Printable("a\x1b[2J\n\xC2\x9B é"), "a\\x1b[2J\\x0a\\x9b é");
  EXPECT_EQ(Quoted(std::string(119, 'a') + "é"), '"' + std::string(119, 'a') + "...\"");
}

TEST(Spelling, SuggestsOnlyANearWord) {
  EXPECT_EQ(Alternatives("gruop", {"grid", "group"}),
            "did you mean \"group\"? allowed: grid, group");
  EXPECT_EQ(Alternatives("temperature", {"grid", "group"}), "allowed: grid, group");
}

}  // namespace
}  // namespace kvlab
