#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "worker/quant/grid_coding.h"
#include "worker/quant/hadamard.h"

namespace kvlab {
namespace {

using testing::Each;
using testing::ElementsAre;

std::vector<float> RoundTrip(std::vector<float> x, const Codec& codec) {
  const std::vector<GroupExtent> groups = GroupLayout(codec, static_cast<int>(x.size()));
  CodeVector(
      {GridIndex(codec.grid), codec.outliers, groups.data(), static_cast<int>(groups.size())},
      x.data(), 1);
  return x;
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

// What holds for any grid, so that a new row of the table is tested at once.
TEST(Grids, EveryRowOfTheTableIsAQuantizer) {
  std::mt19937 random(2);
#define KVLAB_HAS_NO_STATE(name, Grid, side_bits) kHasNoState<Grid>,
  constexpr bool kFixedLevels[] = {KVLAB_GRIDS(KVLAB_HAS_NO_STATE)};
#undef KVLAB_HAS_NO_STATE
  for (const GridInfo& grid : Grids()) {
    if (grid.name == kDictionaryGrid) continue;  // It is tested with its fitted table.
    for (int bits = 2; bits <= 6; ++bits) {
      SCOPED_TRACE(std::string(grid.name) + " " + std::to_string(bits));
      const Codec codec{.grid = std::string(grid.name), .bits = bits, .group = 256};
      for (const float value : {0.0F, 3.0F, 125000.0F}) {
        EXPECT_THAT(RoundTrip({value, value, value}, codec), Each(testing::Truly(IsFinite)));
      }
      const std::vector<float> x = Gaussian(256, random);
      const std::vector<float> y = RoundTrip(x, codec);
      double size = 0;
      double error = 0;
      for (size_t i = 0; i < x.size(); ++i) {
        size += std::pow(x[i], 2);
        error += std::pow(y[i] - x[i], 2);
      }
      // 2^-bits is the least that any code can give normal values.
      EXPECT_GT(std::sqrt(error / size), std::exp2(-bits));
      EXPECT_LT(std::sqrt(error / size), 3 * std::exp2(-bits));
      if (!kFixedLevels[GridIndex(grid.name)]) continue;
      EXPECT_LE(std::set(y.begin(), y.end()).size(), 1U << bits);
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
