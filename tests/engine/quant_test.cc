#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "common/base/files.h"
#include "engine/quant/grid_coding.h"
#include "engine/quant/hadamard.h"

namespace kvlab {
namespace {

using testing::Each;
using testing::ElementsAre;

std::vector<float> RoundTrip(std::vector<float> x, const Codec& codec,
                             const std::vector<float>& levels = {}) {
  const std::vector<GroupExtent> groups = GroupLayout(codec, static_cast<int>(x.size()));
  CodeVector({GridIndex(codec.grid), codec.outliers, groups.data(), static_cast<int>(groups.size()),
              levels.data(), static_cast<int>(levels.size())},
             x.data(), 1);
  return x;
}

Codec Format(std::string_view name) {
  const GridInfo& grid = Grids()[GridIndex(name)];
  return {.grid = std::string(name), .bits = grid.bits, .group = grid.group > 0 ? grid.group : 32};
}

std::vector<float> Gaussian(int size, std::mt19937& random) {
  std::vector<float> x(size);
  for (float& value : x) value = std::normal_distribution<float>()(random);
  return x;
}

TEST(Half, EveryFp16SurvivesAndEveryTieGoesToEven) {
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float low = Fp16ToFloat(bits);
    const float tie = (low + Fp16ToFloat(bits + 1)) / 2;
    ASSERT_EQ(FloatToFp16(low), bits);
    ASSERT_EQ(FloatToFp16(-low), bits | 0x8000);
    ASSERT_EQ(FloatToFp16(tie), bits + bits % 2);
    ASSERT_EQ(FloatToFp16(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(FloatToFp16(std::nextafter(tie, INFINITY)), bits + 1);
  }
  EXPECT_EQ(Fp16ToFloat(0x3c00), 1);
  EXPECT_EQ(Fp16ToFloat(1), 0x1p-24F);
  EXPECT_EQ(Fp16ToFloat(0x7c00), INFINITY);
  EXPECT_TRUE(std::isnan(Fp16ToFloat(FloatToFp16(NAN))));
  EXPECT_EQ(RoundToFp16(-125000), -65504);
}

TEST(Half, Bf16RoundsTiesToEvenAndKeepsNaN) {
  EXPECT_EQ(Bf16ToFloat(FloatToBf16(257)), 256);
  EXPECT_EQ(Bf16ToFloat(FloatToBf16(259)), 260);
  EXPECT_EQ(Bf16ToFloat(FloatToBf16(257.5F)), 258);
  EXPECT_TRUE(std::isnan(Bf16ToFloat(FloatToBf16(FloatOfBits(0x7fffffff)))));
}

TEST(SignedGrid, FirstPeakGetsTheLowestCodeAndTiesGoToEven) {
  EXPECT_THAT(RoundTrip({4, -4, 1, 3, -1.2F}, {.grid = "signed", .bits = 2}),
              ElementsAre(4, -2, 0, 4, -2));
}

TEST(ZeroPointGrid, SpansMinimumToMaximum) {
  EXPECT_THAT(RoundTrip({1, 7, 2, 4, 5.9F}, {.grid = "zero_point", .bits = 2}),
              ElementsAre(1, 7, 1, 5, 5));
}

TEST(Outliers, AreKeptInFp16AndLeftOutOfTheScale) {
  EXPECT_THAT(RoundTrip({1, 2049, -2, 0.4F}, {.grid = "signed", .bits = 2, .outliers = 1}),
              ElementsAre(1, 2048, -2, 0));
  // Of three equal magnitudes, the last stays in the group.
  EXPECT_THAT(RoundTrip({-9, 9, 0, 9, 4}, {.grid = "zero_point", .bits = 2, .outliers = 2}),
              ElementsAre(-9, 9, 0, 9, 3));
}

TEST(Grids, ZeroConstantAndHugeGroupsStayFinite) {
  for (const char* grid : {"signed", "zero_point"}) {
    for (int bits = 1; bits <= 8; ++bits) {
      for (const int outliers : {0, 2}) {
        const Codec codec{.grid = grid, .bits = bits, .outliers = outliers};
        EXPECT_THAT(RoundTrip({0, 0, 0, 0}, codec), Each(0));
        EXPECT_THAT(RoundTrip({3, 3, 3, 3}, codec), Each(3));
        for (const float huge : {125000.0F, 3e38F}) {
          EXPECT_THAT(RoundTrip({huge, -huge, 1, huge, -huge}, codec),
                      Each(testing::Truly(IsFinite)));
          EXPECT_THAT(RoundTrip({huge, huge, huge}, codec), Each(testing::Truly(IsFinite)));
        }
      }
    }
  }
}

// A uniform grid's mean squared error is near step^2 / 12, so a coder that does nothing fails too.
TEST(Grids, ErrorIsBoundedFromBothSidesAndLevelsFitTheBits) {
  std::mt19937 random(1);
  for (const std::string grid : {"signed", "zero_point"}) {
    for (int bits = 3; bits <= 7; ++bits) {
      for (const int size : {80, 96, 192, 256}) {
        const std::vector<float> x = Gaussian(size, random);
        const std::vector<float> y = RoundTrip(x, {.grid = grid, .bits = bits, .group = size});
        const auto [low, high] = std::ranges::minmax(x);
        const double step = grid == "signed" ? std::max(-low, high) / (1 << (bits - 1))
                                             : (high - low) / ((1 << bits) - 1);
        double squares = 0;
        for (int i = 0; i < size; ++i) {
          // The signed grid is a code short on one side.
          EXPECT_LE(std::abs(y[i] - x[i]), step * (grid == "signed" ? 1.05 : 0.55));
          squares += std::pow((y[i] - x[i]) / step, 2);
        }
        EXPECT_NEAR(squares / size, 1.0 / 12, 0.035) << grid << " " << bits << " " << size;
        EXPECT_LE(std::set(y.begin(), y.end()).size(), 1U << bits);
      }
    }
  }
}

template <typename Grid>
constexpr bool kHasNoState = requires(const Grid grid) { grid.RoundTrip(0); };

TEST(Formats, CostThePublishedBits) {
  for (const auto& [name, bits] : {std::pair("q8_0", 8.5),
                                   {"q5_1", 6},
                                   {"q5_0", 5.5},
                                   {"q4_1", 5},
                                   {"q4_0", 4.5},
                                   {"iq4_nl", 4.5},
                                   {"fp8", 8},
                                   {"mxfp4", 4.25},
                                   {"nvfp4", 4.5}}) {
    EXPECT_EQ(CodecBits(Format(name), 96), bits) << name;
  }
  EXPECT_EQ(CodecBits(Format("fp8"), 7), 8);
  EXPECT_EQ(CodecBits({.grid = "lloyd_max", .bits = 3, .group = 65536}, 128), 3.125);
  EXPECT_EQ(CodecBits({.grid = "kmeans", .bits = 3, .group = 128}, 128), 3.25);
}

TEST(Formats, OfLlamaCppRoundHalvesTheirOwnWays) {
  EXPECT_THAT(
      RoundTrip({127, 0.5F, -0.5F, 2.5F, -2.5F, std::nextafter(0.5F, 0.0F)}, Format("q8_0")),
      ElementsAre(127, 1, -1, 3, -3, 0));
  EXPECT_THAT(RoundTrip({-8, 8, 0.5F, -0.5F, 2.5F, -1.6F}, Format("q4_0")),
              ElementsAre(-8, 7, 1, 0, 3, -2));
  EXPECT_THAT(RoundTrip({8, -8, 0.5F, -0.5F}, Format("q4_0")), ElementsAre(8, -7, 0, -1));
  EXPECT_THAT(RoundTrip({-16, 16, 2.5F, -2.5F}, Format("q5_0")), ElementsAre(-16, 15, 3, -2));
  EXPECT_THAT(RoundTrip({1, 16, 1.5F, 3.5F, 4.4F}, Format("q4_1")), ElementsAre(1, 16, 2, 4, 4));
  EXPECT_THAT(RoundTrip({-1, 30, -0.5F, 1.5F}, Format("q5_1")), ElementsAre(-1, 30, 0, 2));
  EXPECT_THAT(RoundTrip({-127, 113, 7, -4.5F}, Format("iq4_nl")), ElementsAre(-127, 113, 13, 1));
  // (127^2 + 127 * 113) / (127^2 + 113^2) in fp16.
  constexpr float kRefitted = 1080.0F / 1024;
  EXPECT_THAT(RoundTrip({-127, 127}, Format("iq4_nl")),
              ElementsAre(-127 * kRefitted, 113 * kRefitted));
}

TEST(Formats, EveryE4m3SurvivesAndEveryTieGoesToEven) {
  const auto magnitude = [](int code) {
    return std::ldexp(static_cast<float>(code < 8 ? code : 8 + code % 8),
                      std::max(code / 8, 1) - 10);
  };
  for (const float sign : {1.0F, -1.0F}) {
    for (int code = 0; code < 127; ++code) {
      const float value = sign * magnitude(code);
      const float next = sign * magnitude(std::min(code + 1, 126));
      const float tie = (value + next) / 2;
      const std::vector<float> y = RoundTrip(
          {value, std::nextafter(tie, value), tie, std::nextafter(tie, next)}, Format("fp8"));
      ASSERT_THAT(y, ElementsAre(value, value, code % 2 == 0 ? value : next, next));
      ASSERT_EQ(std::signbit(y[0]), sign < 0);
    }
    EXPECT_THAT(RoundTrip({sign * 465, sign * INFINITY, sign * NAN}, Format("fp8")),
                ElementsAre(sign * 448, sign * 448, testing::IsNan()));
  }
}

TEST(Formats, OfFourBitFloatsDifferInTiesAndScales) {
  const std::vector<float> ties{6, 0.25F, 0.75F, 1.25F, 1.75F, 2.5F, -3.5F, -5};
  EXPECT_THAT(RoundTrip(ties, Format("mxfp4")), ElementsAre(6, 0, 0.5F, 1, 1.5F, 2, -3, -4));
  EXPECT_THAT(RoundTrip(ties, Format("nvfp4")), ElementsAre(6, 0, 1, 1, 2, 2, -4, -4));
  EXPECT_THAT(RoundTrip({-31.9F, 5, 11}, Format("mxfp4")), ElementsAre(-24, 4, 12));
  EXPECT_THAT(RoundTrip({0x1p-128F, 0x1p-130F}, Format("mxfp4")), ElementsAre(0x1p-128F, 0));
  // A scale of 17 is a tie too.
  EXPECT_THAT(RoundTrip({102, 40}, Format("nvfp4")), ElementsAre(96, 32));
  EXPECT_THAT(RoundTrip({-6000}, Format("nvfp4")), ElementsAre(-6 * 448));
}

TEST(Formats, MatchTheOraclesBitForBit) {
  const auto read = [](std::string_view name) {
    const std::string bytes =
        ReadFile(KVLAB_SOURCE_DIR "/tests/data/formats/" + std::string(name) + ".f32");
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
    return values;
  };
  const std::vector<float> x = read("input");
  ASSERT_GT(x.size(), 1000);
  for (const char* name :
       {"q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl", "fp8", "mxfp4", "nvfp4"}) {
    const std::vector<float> expected = read(name);
    const std::vector<float> y = RoundTrip(x, Format(name));
    ASSERT_EQ(y.size(), expected.size());
    for (size_t i = 0; i < y.size(); ++i) {
      ASSERT_EQ(BitsOfFloat(y[i]), BitsOfFloat(expected[i]))
          << name << " " << i << ": " << x[i] << " gave " << y[i] << ", not " << expected[i];
    }
  }
}

TEST(LloydMaxGrid, ScalesTheLevelsByTheNormAndTiesGoDown) {
  EXPECT_THAT(RoundTrip({3, -4, 100, 0, 0}, {.grid = "lloyd_max", .bits = 2, .outliers = 1},
                        {-1.5F, -0.5F, 0.5F, 1.5F}),
              ElementsAre(3.75F, -3.75F, 100, -1.25F, -1.25F));
  EXPECT_THAT(RoundTrip({2049}, {.grid = "lloyd_max", .bits = 1}, {-1, 1}), ElementsAre(2048));
}

TEST(KmeansGrid, MapsTheRangeToTheLevelsAndTiesGoDown) {
  const Codec codec{.grid = "kmeans", .bits = 2, .outliers = 1};
  const std::vector<float> levels{-1, -0.25F, 0.25F, 0.75F};
  EXPECT_THAT(RoundTrip({1, 9, 100, 5, 6.5F}, codec, levels), ElementsAre(1, 8, 100, 4, 6));
  EXPECT_THAT(RoundTrip({3, 3, 3}, codec, levels), Each(3));
}

// Even steps over about the range that a grid with a table expects.
std::vector<float> EvenLevels(const Codec& codec) {
  const float reach =
      LevelsOf(codec.grid) == Levels::kNormal ? 1 + 0.4F * static_cast<float>(codec.bits) : 1;
  std::vector<float> levels(1 << codec.bits);
  for (size_t i = 0; i < levels.size(); ++i) {
    levels[i] = reach * (static_cast<float>(2 * i + 1) / static_cast<float>(levels.size()) - 1);
  }
  return levels;
}

TEST(Formats, StayFiniteFromSubnormalsToTheLargestFloats) {
  std::vector<Codec> codecs{{.grid = "lloyd_max", .bits = 3}, {.grid = "kmeans", .bits = 3}};
  for (const GridInfo& grid : Grids()) {
    if (grid.bits > 0) codecs.push_back(Format(grid.name));
  }
  for (const Codec& codec : codecs) {
    for (int exponent = -149; exponent < 128; ++exponent) {
      const float x = std::ldexp(1.9F, exponent);
      for (const std::vector<float>& group : {std::vector{x, x}, {x, -x, 0, x / 50}}) {
        ASSERT_THAT(RoundTrip(group, codec, EvenLevels(codec)), Each(testing::Truly(IsFinite)))
            << codec.grid << " " << x;
      }
    }
  }
}

// What holds for any grid, so that a new row of the table is tested at once.
TEST(Grids, EveryRowOfTheTableIsAQuantizer) {
  std::mt19937 random(2);
#define KVLAB_HAS_NO_STATE(name, Grid, ...) kHasNoState<Grid>,
  constexpr bool kFixedLevels[] = {KVLAB_GRIDS(KVLAB_HAS_NO_STATE)};
#undef KVLAB_HAS_NO_STATE
  for (const GridInfo& grid : Grids()) {
    if (grid.name == kDictionaryGrid) continue;  // It is tested with its fitted table.
    for (const int bits : grid.bits > 0 ? std::vector{grid.bits} : std::vector{2, 3, 4, 5, 6}) {
      SCOPED_TRACE(std::string(grid.name) + " " + std::to_string(bits));
      const Codec codec{
          .grid = std::string(grid.name), .bits = bits, .group = grid.group > 0 ? grid.group : 256};
      const std::vector<float> levels = EvenLevels(codec);
      for (const float value : {0.0F, 3.0F, 125000.0F}) {
        EXPECT_THAT(RoundTrip({value, value, value}, codec, levels),
                    Each(testing::Truly(IsFinite)));
      }
      const std::vector<float> x = Gaussian(256, random);
      const std::vector<float> y = RoundTrip(x, codec, levels);
      double size = 0;
      double error = 0;
      for (size_t i = 0; i < x.size(); ++i) {
        size += std::pow(x[i], 2);
        error += std::pow(y[i] - x[i], 2);
      }
      // 2^-bits is the least that any code can give normal values. With no scale, a grid spends
      // most of its codes on other magnitudes.
      EXPECT_GT(std::sqrt(error / size), std::exp2(-bits));
      EXPECT_LT(std::sqrt(error / size), (grid.side_bits > 0 ? 3 : 8) * std::exp2(-bits));
      if (!kFixedLevels[GridIndex(grid.name)]) continue;
      EXPECT_LE(std::set(y.begin(), y.begin() + codec.group).size(), 1U << bits);
    }
  }
}

TEST(Hadamard, IsSylvestersMatrixOnEachBlock) {
  std::mt19937 random(2);
  for (const auto& [dim, width] : {std::pair(7, 1), {80, 16}, {96, 32}, {192, 64}, {256, 256}}) {
    const std::vector<float> x = Gaussian(dim, random);
    std::vector<float> y = x;
    HadamardInPlace(y.data(), dim);
    for (int i = 0; i < dim; ++i) {
      double sum = 0;
      for (int j = 0; j < width; ++j) {
        sum +=
            x[i / width * width + j] * (std::popcount(static_cast<unsigned>(i & j)) % 2 ? -1 : 1);
      }
      EXPECT_NEAR(y[i], sum / std::sqrt(width), 1e-5);
    }
  }
}

}  // namespace
}  // namespace kvlab
