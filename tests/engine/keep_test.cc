// Seeded properties of whole quantizers, keep rules and fitted tables included.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "common/quantizer/bits.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/cache/pins.h"
#include "tests/engine/test_model.h"

namespace kvlab {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

using Pins = std::vector<std::vector<int32_t>>;

// Draws quantizers that experiment files allow at a head size of 64.
class Drawer {
 public:
  explicit Drawer(int seed) : random_(seed) {}

  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  Codec DrawCodec(Side side, bool high) {
    const bool values = side == Side::kValues;
    Codec codec{.grid = OneOf({"signed", "zero_point", "dictionary"}),
                .bits = high ? 6 : OneOf({3, 4, 5}),
                .group = OneOf({16, 32}),
                .basis = OneOf({Basis::kNone, Basis::kHadamard}),
                .gain_rule = OneOf({GainRule::kFixed, GainRule::kVariance})};
    if (codec.grid == kDictionaryGrid) {
      codec.dictionary_bits = 5;
    } else if (!high && OneOf({true, false, false})) {
      codec.axis = Axis::kChannel;
    } else if (values) {
      codec.basis = OneOf({codec.basis, Basis::kOutput});
      codec.ledger = OneOf(
          {KeyGrouping::kNone, KeyGrouping::kSign, KeyGrouping::kKmeans, KeyGrouping::kRandom});
      codec.ledger_groups = codec.ledger == KeyGrouping::kNone ? 64 : 8;
    }
    return codec;
  }

  Quantizer DrawCausal(Side side) {
    const Codec codec = DrawCodec(side, false);
    return {codec,
            {.high = OneOf({true, false}) ? DrawCodec(side, true) : Codec{},
             .demote = OneOf({Demote::kOriginal, Demote::kStored}),
             .recent = OneOf({0, 1, 13}),
             .sinks = OneOf({0, 3}),
             .attended = side == Side::kValues ? OneOf({0.0, 0.3}) : 0,
             .block = codec.axis == Axis::kChannel ? codec.group : OneOf({1, 7, 16})}};
  }

  Arm DrawArm() { return {"drawn", DrawCausal(Side::kKeys), DrawCausal(Side::kValues)}; }

 private:
  std::mt19937 random_;
};

class QuantizerTest : public testing::Test {
 protected:
  ArmResult Run(const Arm& arm, const Span& span, RunnerOptions options = {}) {
    outcomes_.clear();
    options.on_outcome = [&](const CacheView& cache) { outcomes_.push_back(cache); };
    const std::vector<Table> tables =
        SpanRunner(*backend_, *model_, {})
            .Fit({{.arms = {arm}}}, calibration_.tokens, kIgnoreProgress)
            .tables;
    return SpanRunner(*backend_, *model_, options).RunArm({span, arm, tables}, kIgnoreProgress);
  }

  std::vector<Pins> PinsOf(const Arm& arm, const RunnerOptions& options) {
    Run(arm, span_, options);
    std::vector<Pins> pins;
    pins.reserve(outcomes_.size());
    for (const CacheView& cache : outcomes_) pins.push_back(cache.part(Side::kValues).pins);
    return pins;
  }

  // Whether changing the tokens from `cut` on changes a figure of a query before it.
  bool LooksAhead(const Arm& arm, int64_t cut) {
    Span other = span_;
    std::reverse(other.tokens.begin() + cut, other.tokens.end());
    const auto early_kl = [&](const Span& span) {
      const std::vector<float> kl = Run(arm, span).tokens.kl;
      return std::vector(kl.begin(), kl.begin() + cut - (span.context - 1));
    };
    return early_kl(span_) != early_kl(other);
  }

  static Arm Ranked(Ranking ranking, int64_t recent, int64_t block) {
    Arm arm = SignedArm(4, 2);
    arm.values.keep = {.recent = recent, .attended = 0.2, .ranking = ranking, .block = block};
    return arm;
  }

  std::unique_ptr<Backend> backend_ = MakeCpuBackend(1);
  std::unique_ptr<WeightSource> model_ =
      OpenWeights(kTestData + "golden/tiny-qwen35", Weights::kNative);
  Span span_ = TestSpan(40, 91, 400);
  Span calibration_ = TestSpan(199, 1, 2000);
  std::vector<CacheView> outcomes_;  // Of the last run, whose device memory is gone.
};

TEST_F(QuantizerTest, NoCausalRuleLooksAhead) {
  for (int seed = 0; seed < 16; ++seed)
    EXPECT_FALSE(LooksAhead(Drawer(seed).DrawArm(), 70 + seed)) << seed;
  EXPECT_TRUE(LooksAhead(Ranked(Ranking::kWholeRun, 0, 1), 70));
  EXPECT_TRUE(LooksAhead(Ranked(Ranking::kScored, 0, 1), 70));
}

TEST_F(QuantizerTest, ErrorIsBoundedOnBothSidesAndBitsAreAsStated) {
  for (int seed = 100; seed < 130; ++seed) {
    SCOPED_TRACE(seed);
    const Arm arm = Drawer(seed).DrawArm();
    const ArmResult result = Run(arm, span_);
    for (const Side side : {Side::kKeys, Side::kValues}) {
      const auto& [codec, keep, before_rope] = arm.side(side);
      const CacheShape cache = CachesOf(model_->config()).front();
      const int dim = cache.key_dim;
      // On the channel axis, a low copy is only a code, and its block holds the scales.
      const bool shares = codec.axis == Axis::kChannel;
      const double low_bits = shares ? codec.bits : CodecBits(codec, dim);
      const double block_bits = shares ? (codec.grid == "zero_point" ? 32 : 16) : 0;
      double bits = 0;
      for (const CacheView& layer : outcomes_) {
        const CachePart& outcome = layer.part(side);
        // No code of b bits gives normal values less than 2^-b, and a uniform grid gives about 1.5
        // times that. Channels have offsets that a zero point removes, and a ledger adds its debt.
        EXPECT_GT(outcome.error.Relative(), 0.5 * std::exp2(-codec.bits));
        EXPECT_LT(outcome.error.Relative(), 4 * std::exp2(-codec.bits));
        double peak = 0;
        for (int64_t query = span_.context - 1; query < span_.length(); ++query) {
          double held = 0;
          for (int head = 0; head < cache.heads; ++head) {
            std::set<int> blocks;
            for (int32_t token = 0; token <= query; ++token) {
              const bool recent = query < (token / keep.block + 1) * keep.block - 1 + keep.recent;
              const bool pinned =
                  !outcome.pins.empty() && std::ranges::binary_search(outcome.pins[head], token);
              held += recent || pinned ? CodecBits(keep.high, dim) : low_bits;
              held += keep.attended > 0 ? 1.0 / dim : 0;
              if (!recent && token >= keep.sinks) blocks.insert(token / codec.group);
            }
            held += block_bits * static_cast<double>(blocks.size());
          }
          peak = std::max(peak, held);
        }
        bits += peak / static_cast<double>(cache.heads * span_.length() * std::ssize(outcomes_));
      }
      EXPECT_NEAR(side == Side::kKeys ? result.key_bits : result.value_bits, bits, 1e-9);
    }
  }
}

TEST_F(QuantizerTest, PinsDependOnNoShortcutOrTileSize) {
  for (const Arm& arm : {Ranked(Ranking::kCausal, 5, 16), Ranked(Ranking::kWholeRun, 0, 1),
                         Ranked(Ranking::kScored, 0, 1)}) {
    const std::vector<Pins> pins = PinsOf(arm, {});
    ASSERT_EQ(pins.size(), 2);
    EXPECT_GE(pins[1][0].size(), 24);
    EXPECT_NE(pins[1][0], pins[1][1]);
    EXPECT_EQ(PinsOf(arm, {.shortcuts = false}), pins);
    EXPECT_EQ(PinsOf(arm, {.tiles = TilePlan{3, 100, /*spill=*/true}}), pins);
  }
}

TEST_F(QuantizerTest, StateCarriesAcrossTiles) {
  for (int seed = 200; seed < 210; ++seed) {
    const Arm arm = Drawer(seed).DrawArm();
    const LayerError whole = Run(arm, span_).layers[0];
    const LayerError tiled = Run(arm, span_, {.tiles = TilePlan{3, 100}}).layers[0];
    EXPECT_NEAR(tiled.keys, whole.keys, 1e-3 * whole.keys) << seed;
    EXPECT_NEAR(tiled.values, whole.values, 1e-2 * whole.values) << seed;
  }
}

TEST_F(QuantizerTest, AWindowOverTheWholeSpanIsItsHighCopy) {
  Arm windowed = SignedArm(2, 2);
  windowed.keys.keep =
      windowed.values.keep = {.high = SignedArm(5, 5).keys.codec, .recent = span_.length()};
  const ArmResult result = Run(windowed, span_);
  EXPECT_EQ(result.tokens, Run(SignedArm(5, 5), span_).tokens);
  EXPECT_EQ(result.value_bits, 5.5);
}

TEST_F(QuantizerTest, AJobWithoutItsTablesFails) {
  Arm arm = SignedArm(4, 4);
  arm.values.codec.gain_rule = GainRule::kVariance;
  EXPECT_THAT(
      [&] {
        SpanRunner(*backend_, *model_, {}).RunArm({span_, arm}, kIgnoreProgress);
      },
      testing::ThrowsMessage<Error>(testing::HasSubstr("no table values/low/gain")));
}

TEST(Pins, TiesGoToTheEarlierTokenAndOnlyWholeBlocksPin) {
  const std::vector<double> received{1, 2, 2, 0, 5, 5, 5, 5, 9, 9};
  EXPECT_THAT(ChoosePins({.attended = 0.25, .block = 4}, 10, received), ElementsAre(1, 4));
  EXPECT_THAT(ChoosePins({.sinks = 1, .attended = 0.25, .ranking = Ranking::kScored}, 10, received),
              ElementsAre(0, 4, 8, 9));
  EXPECT_THAT(ChoosePins({.attended = 0.5, .block = 11}, 10, received), IsEmpty());
  EXPECT_THAT(ChoosePins({.sinks = 99}, 2, {}), ElementsAre(0, 1));
}

}  // namespace
}  // namespace kvlab
