#pragma once

#include "engine/quant/grid_coding.h"
#include "engine/quant/team.h"

namespace kvlab {

// Quantizes a tile, a [tokens, dim] matrix of consecutive keys or values, with KVarN's variance
// normalization (Muller et al., 2026). Each round divides the rows and the columns by their
// standard deviations. The scales come from the round that leaves those deviations most equal.
//
// Either the rows or the columns are quantized as vectors. `coded_` stands for those, and
// `crossing_` for the others. Only the scales of `crossing_` are applied and stored, because the
// quantizer already gives each vector a scale of its own.
class BalancedTile {
 public:
  KVLAB_HD BalancedTile(const Balancing& call, int64_t tile)
      : x_(call.x + tile * call.tokens * call.dim) {
    float* room = call.room + tile * Balancing::kRoomPerLine * (call.tokens + call.dim);
    const Lines tokens{call.tokens, call.dim, room};
    const Lines channels{call.dim, 1, room + Balancing::kRoomPerLine * call.tokens};
    coded_ = call.by_channel ? channels : tokens;
    crossing_ = call.by_channel ? tokens : channels;
  }

  template <typename Team>
  KVLAB_HD void Code(const Coding& coding, const Team& team) const {
    Balance(team);
    for (int line = team.index; line < coded_.count; line += team.size) {
      float* vector = x_ + line * coded_.step;
      for (int i = 0; i < crossing_.count; ++i) vector[i * crossing_.step] /= crossing_.best(i);
      CodeVector(coding, vector, crossing_.step);
      for (int i = 0; i < crossing_.count; ++i) vector[i * crossing_.step] *= crossing_.best(i);
    }
  }

  // Finds the scales without applying them. Scale(i) then returns the scale of token i if channels
  // are quantized as vectors, and otherwise the scale of channel i.
  template <typename Team>
  KVLAB_HD void Balance(const Team& team) const {
    const auto each = [&](const Lines& lines, auto work) {
      for (int i = team.index; i < lines.count; i += team.size) work(i);
      team.Wait();
    };
    each(crossing_, [&](int i) { crossing_.factor(i) = crossing_.best(i) = 1; });
    each(coded_, [&](int i) {
      coded_.factor(i) = 1;
      Measure(coded_, i, crossing_);
    });
    float least = INFINITY;
    for (int round = 0; round <= kRounds; ++round) {
      each(crossing_, [&](int i) { Measure(crossing_, i, coded_); });
      const float spread = crossing_.Spread() + coded_.Spread();
      const bool best_so_far = spread <= least;
      if (best_so_far) least = spread;
      team.Wait();
      each(crossing_, [&](int i) {
        if (best_so_far) crossing_.best(i) = RoundToFp16(1 / crossing_.factor(i));
        crossing_.Rescale(i);
      });
      each(coded_, [&](int i) {
        Measure(coded_, i, crossing_);
        coded_.Rescale(i);
      });
    }
  }

  KVLAB_HD float Scale(int i) const { return crossing_.best(i); }

 private:
  static constexpr int kRounds = 16;

  struct Lines {
    int count;
    int64_t step;  // The distance in floats from one row (or column) to the next.
    float* room;

    // For row or column i, `factor` is 1 / its scale, `deviation` is its standard deviation with
    // all scales applied, and `best` is its scale in the best round so far.
    KVLAB_HD float& factor(int i) const { return room[i]; }
    KVLAB_HD float& deviation(int i) const { return room[count + i]; }
    KVLAB_HD float& best(int i) const { return room[2 * count + i]; }

    KVLAB_HD float Spread() const {
      const GroupBounds bounds = Group(&deviation(0), count, 1, 0).Bounds();
      return bounds.high / (bounds.low > 1e-8F ? bounds.low : 1e-8F);
    }

    // Multiplies the scale of row or column i by its deviation, and clamps the new scale to
    // [exp(-0.3), exp(10)].
    KVLAB_HD void Rescale(int i) const {
      const float next =
          1 / Clamp(Clamp(deviation(i), 1e-3F, 1e3F) / factor(i), 0.7408182F, 22026.465F);
      deviation(i) *= next / factor(i);
      factor(i) = next;
    }
  };

  // Computes the standard deviation of one row or column. It finds the mean first so that fp32 is
  // accurate enough, since a consumer GPU is 64 times slower in fp64.
  KVLAB_HD void Measure(const Lines& lines, int line, const Lines& others) const {
    const auto value = [&](int i) {
      return x_[line * lines.step + i * others.step] * others.factor(i);
    };
    const auto count = static_cast<float>(others.count);
    float sum = 0;
    for (int i = 0; i < others.count; ++i) sum += value(i);
    const float mean = sum / count;
    float squares = 0;
    for (int i = 0; i < others.count; ++i) squares += (value(i) - mean) * (value(i) - mean);
    lines.deviation(line) = lines.factor(line) * (squares > 0 ? sqrtf(squares / (count - 1)) : 0);
  }

  float* x_;
  Lines coded_;
  Lines crossing_;
};

}  // namespace kvlab
