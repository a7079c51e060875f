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

}  // namespace kvlab
