#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/base/npy.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "tests/engine/test_model.h"

namespace kvlab {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// The fixture has a cache in each of its layers.
class LayersTest : public testing::Test {
 protected:
  ArmResult Run(const Arm& arm) { return runner_.RunArm({span_, arm}, kIgnoreProgress); }

  std::vector<Table> Fit(const Arm& arm, const std::vector<Table>& given = {}) {
    const Experiment experiment{.arms = {arm}, .table_sets = {{"hash", "out/arm", given}}};
    const Fits fits = runner_.Fit({experiment}, TestSpan(60, 4, 900).tokens, kIgnoreProgress);
    for (const FailedFit& failed : fits.failures) Refuse("{}", failed.failure.message);
    return fits.tables;
  }

  static std::vector<Table> AsFiles(const std::vector<Table>& tables) {
    std::vector<Table> files;
    files.reserve(tables.size());
    for (const Table& table : tables) {
      files.push_back(
          {.name = table.name, .layer = table.layer, .npy = EncodeNpy(table.shape, table.values)});
    }
    return files;
  }

  std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
  std::unique_ptr<WeightSource> model_ = OpenWeights(kTestData + "llama/model", Weights::kNative);
  SpanRunner runner_{*backend_, *model_, {}};
  Span span_ = TestSpan(61, 70, 400);
  std::vector<int> layers_ = CacheLayers(model_->config());
  Arm fitted_{.name = "fitted",
              .values = {{.grid = "signed",
                          .bits = 2,
                          .basis = Basis::kOutput,
                          .ledger = KeyGrouping::kKmeans,
                          .ledger_groups = 4,
                          .gain_rule = GainRule::kVariance}}};
};

TEST_F(LayersTest, RuleForEveryLayerReplacesTheArmsOwnQuantizers) {
  Arm wanted = SignedArm(4, 2);
  wanted.values.keep = {.recent = 9, .attended = 0.25, .block = 8};
  Arm ruled = SignedArm(8, 8);
  ruled.layers = {{.at = layers_, .keys = wanted.keys, .values = wanted.values}};
  const ArmResult result = Run(ruled);
  EXPECT_EQ(result.tokens, Run(wanted).tokens);
  EXPECT_EQ(result.value_bits, Run(wanted).value_bits);
}

TEST_F(LayersTest, RuleTouchesItsLayerAndSideAlone) {
  const Quantizer two_bits = SignedArm(2, 2).values;
  const ArmResult result = Run({.layers = {{.at = {1}, .values = two_bits}}});
  for (const LayerError& error : result.layers) {
    EXPECT_EQ(error.keys, 0);
    EXPECT_EQ(error.values > 0, error.layer == 1);
  }
  EXPECT_EQ(result.key_bits, 16);
  const double saved = 16 - CodecBits(two_bits.codec, CachesOf(model_->config()).front().key_dim);
  EXPECT_DOUBLE_EQ(result.value_bits, 16 - saved / static_cast<double>(layers_.size()));
}

TEST_F(LayersTest, TablesAreFittedOnlyInTheLayersThatUseThem) {
  std::vector<Table> wanted = Fit(fitted_);
  std::erase_if(wanted, [](const Table& table) { return table.layer != 1; });
  EXPECT_THAT(wanted, testing::SizeIs(3));
  EXPECT_EQ(Fit({.name = fitted_.name, .layers = {{.at = {1}, .values = fitted_.values}}}), wanted);
}

TEST_F(LayersTest, GivenTablesStandInForFitting) {
  std::vector<Table> tables = Fit(fitted_);
  tables.back().values = {1.25F};
  fitted_.values.codec.tables = "hash";
  EXPECT_EQ(Fit(fitted_, AsFiles(tables)), tables);
}

TEST_F(LayersTest, UnfitTablesAreRefusedByName) {
  const std::vector<Table> tables = Fit(fitted_);
  fitted_.values.codec.tables = "hash";
  const auto expect_refusal = [&](const std::function<void(Table&)>& spoil, const char* cause) {
    std::vector<Table> spoilt = tables;
    spoil(spoilt[0]);
    EXPECT_THAT([&] { Fit(fitted_, AsFiles(spoilt)); },
                ThrowsMessage<Error>(
                    HasSubstr(std::string("out/arm/layer0/values/low/basis.npy ") + cause)));
  };
  expect_refusal([](Table& table) { table.name += "x"; }, "is missing");
  expect_refusal([](Table& table) { table.shape.pop_back(); }, "has the shape");
  expect_refusal([](Table& table) { table.values.pop_back(); }, "is cut short");
  expect_refusal([](Table& table) { table.values[5] = NAN; }, "holds a NaN");
  expect_refusal([](Table& table) { table.values[5] += 0.1F; }, "is not orthonormal");
}

TEST(Npy, ReadsFloat64InFortranOrder) {
  std::string file = NpyHeader("<f8", {2, 3});
  file.replace(file.find("False"), 5, "True,");
  const double columns[] = {0, 3, 1, 4, 2, 5};
  file.append(reinterpret_cast<const char*>(columns), sizeof(columns));
  EXPECT_THAT(DecodeNpy(file).values, testing::ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Npy, RefusesEveryCutAndOtherTypes) {
  const std::string file = EncodeNpy({2}, std::vector<float>{1, 2});
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_THROW(DecodeNpy(file.substr(0, size)), Error) << size;
  }
  EXPECT_THAT([] { DecodeNpy(NpyHeader(kNpyInt32, {1}) + "1234"); },
              ThrowsMessage<Error>(HasSubstr("float32 or float64")));
}

}  // namespace
}  // namespace kvlab
