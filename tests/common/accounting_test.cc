// Bits per value against the three studies (head size 256), and the figures of a span.
#include <gtest/gtest.h>

#include <cmath>

#include "common/quantizer/holding.h"
#include "common/results/figures.h"

namespace kvlab {
namespace {

constexpr int kHead = 256;
constexpr SpanSize kStudySpan{65536, 65536 + 4096};

Codec Signed(int bits, int group) { return {.grid = "signed", .bits = bits, .group = group}; }

TEST(Bits, MatchTheColumnOfE22n) {
  struct Case {
    const char* grid;
    int bits, group, outliers;
    double reported;
  };
  const double keys = CodecBits(Signed(4, 128), kHead);
  for (const Case& arm :
       {Case{"signed", 2, 128, 0, 3.125}, Case{"zero_point", 2, 128, 0, 3.19},
        Case{"zero_point", 2, 32, 0, 3.56}, Case{"signed", 2, 128, 2, 3.30},
        Case{"zero_point", 2, 128, 2, 3.37}, Case{"zero_point", 3, 128, 0, 3.69}}) {
    const Codec values{
        .grid = arm.grid, .bits = arm.bits, .group = arm.group, .outliers = arm.outliers};
    EXPECT_NEAR((keys + CodecBits(values, kHead)) / 2, arm.reported, 0.005);
  }
  EXPECT_EQ(CodecBits(Signed(4, 32), kHead), 4.5);
  EXPECT_EQ(CodecBits(Codec{}, kHead), 16);
}

TEST(Bits, MatchTheDictionariesOfE22i) {
  EXPECT_EQ(CodecBits(Signed(3, 32), kHead), 3.5);
  EXPECT_NEAR(CodecBits({.grid = "dictionary", .bits = 3, .dictionary_bits = 5}, kHead), 3.16,
              0.005);
  EXPECT_NEAR(CodecBits({.grid = "dictionary", .bits = 3, .dictionary_bits = 6}, kHead), 3.19,
              0.005);
}

TEST(Bits, MatchTheArmsOfE22o) {
  EXPECT_NEAR(CodecBits(Signed(2, 256), kHead), 2.06, 0.005);
  Codec boosted = Signed(2, 128);
  boosted.boost = 0.0625;
  boosted.boost_bits = 3;
  EXPECT_EQ(CodecBits(boosted, kHead), 2.25);

  const auto with = [](const Keep& keep) {
    return ExpectedBits({Signed(2, 128), keep}, kHead, kStudySpan);
  };
  const Codec high = Signed(4, 128);
  EXPECT_NEAR(with({.high = high, .attended = 0.06, .ranking = Ranking::kWholeRun}), 2.25, 0.005);
  EXPECT_NEAR(with({.high = high, .attended = 0.185, .ranking = Ranking::kWholeRun}), 2.5, 0.005);
  // The last query but one holds 639 tokens in the window, and 7 of each of 539 earlier blocks.
  EXPECT_DOUBLE_EQ(with({.high = high, .recent = 512, .attended = 0.053, .block = 128}),
                   ((639 + 7 * 539) * 4.125 + 121 * 539 * 2.125 + 69631.0 / kHead) / 69632);
}

TEST(Bits, CountTheWindowAndTheSinks) {
  // Of 100 tokens, 4 sinks and the last 8 are at 16 bits.
  const Quantizer quantizer{Signed(2, 32), {.recent = 8, .sinks = 4}};
  EXPECT_DOUBLE_EQ(ExpectedBits(quantizer, 64, {90, 100}), 0.12 * 16 + 0.88 * 2.5);
  EXPECT_DOUBLE_EQ(ExpectedBits(quantizer, 64, {5, 10}), 16);
}

TEST(Bits, CountABlockThatOnlyTheLastQuerySeesQuantized) {
  const Quantizer quantizer{Signed(2, 32), {.block = 100}};
  EXPECT_DOUBLE_EQ(ExpectedBits(quantizer, 64, {60, 100}), 0.99 * 16);
}

TEST(Bits, OfABlockDoNotJumpWithTheSpansLength) {
  const Quantizer quantizer{Signed(2, 32), {.block = 128}};
  for (int64_t length = 4000; length < 4300; ++length) {
    EXPECT_NEAR(ExpectedBits(quantizer, 64, {length - 512, length}), 2.87, 0.07) << length;
  }
}

TEST(GroupLayout, CoversEveryHeadSizeWithGroupsWithinTheLimit) {
  for (const int head : {1, 64, 80, 96, 192, 256}) {
    for (const int limit : {1, 7, 32, 128, 1000}) {
      int next = 0;
      const std::vector<GroupExtent> groups = GroupLayout(Signed(2, limit), head);
      for (const GroupExtent& group : groups) {
        EXPECT_EQ(group.begin, next);
        EXPECT_GT(group.end, group.begin);
        EXPECT_LE(group.end - group.begin, limit);
        next = group.end;
      }
      EXPECT_EQ(next, head);
      EXPECT_EQ(std::ssize(groups), (head + limit - 1) / limit);
    }
  }
  EXPECT_EQ(GroupLayout(Signed(2, 32), 80)[1].begin, 26);
}

TEST(Summarize, GivesMeansPerplexitiesAndAnInterpolatedPercentile) {
  const SpanFigures figures = Summarize({.kl = {3, 0, 1, 2, 14},
                                         .log_prob = {-1, -2, -3, -2, -2},
                                         .ref_log_prob = {-1, -1, -1, -1, -1},
                                         .top1 = {1, 0, 1, 1, 0}});
  EXPECT_DOUBLE_EQ(figures.mean_kl, 4);
  EXPECT_NEAR(figures.p99_kl, 3 + 0.96 * 11, 1e-12);
  EXPECT_DOUBLE_EQ(figures.top1, 0.6);
  EXPECT_DOUBLE_EQ(figures.ppl, std::exp(2.0));
  EXPECT_DOUBLE_EQ(figures.ref_ppl, std::exp(1.0));
}

TEST(Summarize, TakesASingleToken) { EXPECT_EQ(Summarize({{0.5F}, {-1}, {-1}, {1}}).p99_kl, 0.5); }

}  // namespace
}  // namespace kvlab
