#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/quant/trellis.h"

namespace kvlab {

// A quantizer's levels for a standard normal variable: slope * u / (1 - bend * u * u), for evenly
// spaced u between -1 and 1. `error` is their mean squared error. `slope` and `bend` were fitted to
// minimize it on vectors of 64 values.
struct LevelCurve {
  float slope = 0;
  float bend = 0;
  double error = 1;
};

// Returns the levels for codes of `width` bits, from 0 to 8, with or without trellis coding.
inline LevelCurve CurveOf(int width, bool trellis) {
  constexpr std::array<LevelCurve, 9> kTrellis{{{},
                                                {1.44F, 0.16F, 0.312},
                                                {1.50F, 0.38F, 0.0885},
                                                {1.54F, 0.47F, 0.0242},
                                                {1.56F, 0.53F, 6.38e-3},
                                                {1.54F, 0.57F, 1.67e-3},
                                                {1.52F, 0.60F, 4.31e-4},
                                                {1.48F, 0.66F, 1.12e-4},
                                                {1.52F, 0.67F, 2.85e-5}}};
  constexpr std::array<LevelCurve, 9> kScalar{{{},
                                               {1.56F, 0.11F, 0.361},
                                               {1.88F, 0.11F, 0.118},
                                               {1.94F, 0.27F, 0.0348},
                                               {1.96F, 0.36F, 9.57e-3},
                                               {2.04F, 0.41F, 2.53e-3},
                                               {2.04F, 0.45F, 6.64e-4},
                                               {2.00F, 0.50F, 1.74e-4},
                                               {2.04F, 0.54F, 4.56e-5}}};
  return (trellis ? kTrellis : kScalar).at(width);
}

// Builds the host arrays of a RowFormat, which says how a vector (a row) is coded as bytes.
struct RowLayout {
  // Column j gets a code of widths[j] bits, and its squared error counts weights[j] times. The
  // widths must not increase, and must add up to whole bytes. `means` is the number of fitted mean
  // vectors, one of which is subtracted from each row. It is a power of two, or 0.
  RowLayout(std::span<const int> widths, std::span<const double> weights, int means, bool trellis,
            bool signs) {
    for (size_t j = 0; j < widths.size() && widths[j] > 0; ++j) {
      const LevelCurve curve = CurveOf(widths[j], trellis);
      columns.push_back({widths[j], static_cast<float>(weights[j]), curve.slope, curve.bend});
    }
    int bits = 8;
    for (const PackedColumn& column : columns) bits += column.width;
    // A row picks one of these scales. They are densest near 1, and run from about 1/16 to 20.
    const int count = 256 / (means > 0 ? means : 1);
    for (int i = 0; i < count; ++i) {
      const double u = (2.0 * i + 1) / count - 1;
      scales.push_back(static_cast<float>(std::exp2(0.2 + 1.6 * u + 3.2 * u * u * u)));
    }
    format = {bits / 8, static_cast<int>(columns.size()), trellis, signs, nullptr, nullptr, count};
  }

  RowFormat format;  // Its pointers are null.
  std::vector<PackedColumn> columns;
  std::vector<float> scales;
};

}  // namespace kvlab
