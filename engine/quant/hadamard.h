#pragma once

#include <cmath>

#include "common/quantizer/window.h"

namespace kvlab {

// The largest power of two that divides `dim`.
KVLAB_HD inline int HadamardWidth(int dim) { return dim & -dim; }

KVLAB_HD inline float HadamardScale(int dim) {
  return 1.0F / sqrtf(static_cast<float>(HadamardWidth(dim)));
}

// Applies the orthonormal Walsh-Hadamard transform, which is its own inverse, to each block of
// HadamardWidth() channels. So that all backends round alike, each must keep this order: the
// smallest `gap` first, and the scaling last.
KVLAB_HD inline void HadamardInPlace(float* x, int dim) {
  for (int gap = 1; gap < HadamardWidth(dim); gap *= 2) {
    for (int start = 0; start < dim; start += 2 * gap) {
      for (int i = start; i < start + gap; ++i) {
        const float first = x[i];
        const float second = x[i + gap];
        x[i] = first + second;
        x[i + gap] = first - second;
      }
    }
  }
  const float scale = HadamardScale(dim);
  for (int i = 0; i < dim; ++i) x[i] *= scale;
}

// A rotation that first multiplies each channel by its sign, and then applies HadamardInPlace() to
// each block of `width` channels. The default rotates nothing.
struct HadamardRotation {
  int width = 0;                 // A power of two, or 0.
  const float* signs = nullptr;  // [dim], each 1 or -1. It may be null.

  KVLAB_HD float Sign(int channel) const { return signs != nullptr ? signs[channel] : 1; }
  bool operator==(const HadamardRotation&) const = default;
};

}  // namespace kvlab
