#include "engine/backend/cpu/simd_quantizers.h"

#include <array>
#include <cmath>

#include "engine/quant/grid_coding.h"
#include "engine/quant/hadamard.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/backend/cpu/simd_quantizers.cc"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kvlab::simd::HWY_NAMESPACE {

// Flattening lets the compiler vectorize the shared scalar code for this instruction set.
HWY_FLATTEN void Hadamard(float* x, int size) { HadamardInPlace(x, size); }
HWY_FLATTEN void CodeRow(const Coding& coding, float* x) { CodeVector(coding, x, 1); }

HWY_FLATTEN void ChooseEntries(const Coding& coding, const float* x, int32_t* entries) {
  for (int i = 0; i < coding.group_count; ++i) entries[i] = ChooseEntry(coding, i, x);
}

// Each lane sums one centroid's distance, in the order of SquaredDistance().
int NearestColumn(const float* key, const Matrix& centroids) {
  int nearest = 0;
  float least = INFINITY;
  for (int first = 0; first < centroids.cols; first += kCentroidBatch) {
    std::array<float, kCentroidBatch> distances{};
    for (int64_t i = 0; i < centroids.rows; ++i) {
      const float* directions = centroids.Row(i) + first;
      for (int lane = 0; lane < kCentroidBatch; ++lane) {
        const float gap = key[i] - directions[lane];
        distances[lane] += gap * gap;
      }
    }
    for (int lane = 0; lane < kCentroidBatch; ++lane) {
      if (distances[lane] < least) {
        least = distances[lane];
        nearest = first + lane;
      }
    }
  }
  return nearest;
}

}  // namespace kvlab::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlab::simd {

KVLAB_DISPATCH(void, Hadamard, (float* x, int size), (x, size))
KVLAB_DISPATCH(void, CodeRow, (const Coding& coding, float* x), (coding, x))
KVLAB_DISPATCH(void, ChooseEntries, (const Coding& coding, const float* x, int32_t* entries),
               (coding, x, entries))
KVLAB_DISPATCH(int, NearestColumn, (const float* key, const Matrix& centroids), (key, centroids))

}  // namespace kvlab::simd
#endif
