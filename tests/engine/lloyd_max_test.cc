#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/cache/head_coder.h"
#include "engine/cache/normal_levels.h"

namespace kvlab {
namespace {

TEST(LloydMax, LevelsAreThePublishedOnes) {
  const std::vector<std::vector<float>> published{
      {0.7979},
      {0.4528, 1.5104},
      {0.2451, 0.7560, 1.3439, 2.1519},
      {0.1284, 0.3880, 0.6568, 0.9423, 1.2562, 1.6180, 2.0690, 2.7326}};
  for (int bits = 1; bits <= 4; ++bits) {
    const std::vector<float>& levels = NormalLevels(bits);
    const std::vector<float> positive(levels.begin() + std::ssize(levels) / 2, levels.end());
    EXPECT_THAT(positive, testing::Pointwise(testing::FloatNear(1e-4F), published[bits - 1]));
  }
}

TEST(LloydMax, EachLevelIsTheMeanOfItsCell) {
  constexpr int kSteps = 20000;
  for (int bits = 1; bits <= 8; ++bits) {
    const std::vector<float>& levels = NormalLevels(bits);
    ASSERT_EQ(std::ssize(levels), 1 << bits);
    for (size_t i = 0; i < levels.size(); ++i) {
      const double low = i == 0 ? -9 : (levels[i - 1] + levels[i]) / 2;
      const double high = i + 1 == levels.size() ? 9 : (levels[i] + levels[i + 1]) / 2;
      ASSERT_LT(low, high);
      double mass = 0;
      double moment = 0;
      for (int step = 0; step < kSteps; ++step) {
        const double x = low + (high - low) * (step + 0.5) / kSteps;
        mass += std::exp(-x * x / 2);
        moment += std::exp(-x * x / 2) * x;
      }
      EXPECT_NEAR(levels[i], moment / mass, 1e-6) << bits << " bits, level " << i;
    }
  }
}

// The mean squared error on unit vectors that are all positive and have a heavy tail.
double ErrorOnSkewedVectors(const Codec& codec) {
  constexpr int kRows = 200;
  constexpr int kDim = 128;
  std::mt19937 random(1);
  std::vector<float> x(size_t{kRows} * kDim);
  for (float& value : x) value = -std::log((static_cast<float>(random() >> 8) + 1) * 0x1p-24F);
  for (auto row = x.begin(); row != x.end(); row += kDim) {
    const float norm = std::sqrt(std::inner_product(row, row + kDim, row, 0.0F));
    for (int i = 0; i < kDim; ++i) row[i] /= norm;
  }

  const auto backend = MakeCpuBackend(1);
  const int64_t bytes = BytesOf<HeadCoder>(codec, kRows, 1, kDim, kDim);
  const Buffer room = backend->Allocate(bytes, Place::kDevice);
  auto coder = LayOut<HeadCoder>({room.get(), bytes}, codec, kRows, 1, kDim, kDim);
  std::vector<float> y = x;
  const Matrix rows{y.data(), Type::kF32, kRows, kDim, kDim};
  coder.BeginHead(*backend, {}, 0);
  coder.Code(*backend, {AsHeads(rows), AsHeads(rows), rows});
  double error = 0;
  for (size_t i = 0; i < x.size(); ++i) error += (y[i] - x[i]) * (y[i] - x[i]);
  return error / kRows;
}

TEST(LloydMax, WithRandomSignsItMeetsThePublishedErrors) {
  constexpr int kSeeds = 200;
  const std::vector<double> published{0.36, 0.117, 0.034, 0.009};
  for (int bits = 1; bits <= 4; ++bits) {
    Codec codec{.grid = "lloyd_max", .bits = bits, .group = 128, .basis = Basis::kHadamard};
    const double wanted = published[bits - 1];
    // The transform alone puts the vectors' common offset into one direction.
    EXPECT_GT(ErrorOnSkewedVectors(codec), 1.3 * wanted);
    // The published figure is a mean over rotations, to as little as one digit.
    double error = 0;
    for (int seed = 0; seed < kSeeds; ++seed) {
      codec.signs = seed;
      error += ErrorOnSkewedVectors(codec) / kSeeds;
    }
    EXPECT_NEAR(error, wanted, std::max(0.02 * wanted, 0.0005));
  }
}

}  // namespace
}  // namespace kvlab
