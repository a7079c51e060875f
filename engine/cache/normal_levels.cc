#include "engine/cache/normal_levels.h"

#include <array>
#include <cmath>
#include <mutex>
#include <numbers>

namespace kvlab {
namespace {

constexpr int kMostBits = 8;
// An interval this wide stands in for an infinite tail, since the normal distribution's mass beyond
// it is too small to change a double.
constexpr double kFar = 10;

// Returns the mean of N(0, 1) restricted to [low, high], where 0 <= low < high.
double MeanBetween(double low, double high) {
  const auto density = [](double x) { return std::exp(-x * x / 2); };
  const auto tail = [](double x) { return std::erfc(x / std::numbers::sqrt2); };
  return std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (density(low) - density(high)) /
         (tail(low) - tail(high));
}

// The largest point in [low, high] at which `too_large` is false.
template <typename Predicate>
double Bisect(double low, double high, const Predicate& too_large) {
  for (int step = 0; step < 52; ++step) {
    const double middle = (low + high) / 2;
    (too_large(middle) ? high : low) = middle;
  }
  return low;
}

// Derives the positive Lloyd-Max levels from the smallest one, `first`. Each level is the mean of
// the interval that rounds to it, and each boundary is halfway between two levels, so each level
// determines the next. Returns fewer than `count` levels if `first` is too large.
std::vector<double> LevelsFrom(double first, size_t count) {
  std::vector<double> levels;
  double level = first;
  for (double edge = 0; levels.size() < count && level < MeanBetween(edge, edge + kFar);) {
    levels.push_back(level);
    edge = Bisect(level, edge + kFar, [&](double end) { return MeanBetween(edge, end) > level; });
    level = 2 * edge - level;
  }
  return levels;
}

// Finds the levels by bisecting on the smallest positive level, because Lloyd's algorithm would
// need about 4^bits rounds. The right value is the largest from which all the other levels can
// still be derived, since the last level's interval then extends to infinity.
std::vector<float> Solve(int bits) {
  const size_t half = size_t{1} << (bits - 1);
  const auto too_large = [&](double first) { return LevelsFrom(first, half).size() < half; };
  const std::vector<double> positive = LevelsFrom(Bisect(0, 1, too_large), half);
  std::vector<float> levels(2 * half);
  for (size_t i = 0; i < half; ++i) {
    levels[half + i] = static_cast<float>(positive[i]);
    levels[half - 1 - i] = -levels[half + i];
  }
  return levels;
}

}  // namespace

const std::vector<float>& NormalLevels(int bits) {
  static std::array<std::once_flag, kMostBits> solved;
  static std::array<std::vector<float>, kMostBits> levels;
  std::call_once(solved.at(bits - 1), [&] { levels[bits - 1] = Solve(bits); });
  return levels[bits - 1];
}

}  // namespace kvlab
