#include <omp.h>

#include <algorithm>
#include <atomic>

#include "engine/backend/cpu/operations.h"
#include "engine/backend/cpu/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/backend/cpu/gemm.cc"
#include <hwy/foreach_target.h>
// foreach_target.h compiles this file once for each instruction set. It must precede highway.h.
#include <hwy/highway.h>

#include "engine/backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvlab::simd::HWY_NAMESPACE {

// One task computes a kTaskRows by kTaskColumns block of the result. The inner dimension is cut
// into slices of at most kMostDepth, so that the weights of a slice fit in the L2 cache.
constexpr int64_t kTaskRows = 16 * int64_t{kTileRows};
constexpr int64_t kTaskColumns = 64;
constexpr int64_t kMostDepth = 640;

// Transposes each kPanelWidth rows of `w` into a panel, a contiguous [w.cols, kPanelWidth] block.
// If the rows do not fill the last SIMD vector, the last row is repeated as padding.
void Pack(const Matrix& w, float* panels) {
  const int64_t depth = w.cols;
  for (int64_t first = 0; first < (w.rows + kLanes - 1) / kLanes * kLanes; first += 4) {
    float* part = panels + first / kPanelWidth * kPanelWidth * depth + first % kPanelWidth;
    const float* rows[4];
    for (int i = 0; i < 4; ++i) rows[i] = w.Row(std::min(first + i, w.rows - 1));
    int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
    const hn::FixedTag<float, 4> d;
    for (; k + 4 <= depth; k += 4) {
      const auto load = [&](int i) HWY_ATTR { return hn::LoadU(d, rows[i] + k); };
      const auto store = [&](int i, auto even, auto odd) HWY_ATTR {
        hn::StoreU(hn::InterleaveLower(d, even, odd), d, part + (k + i) * kPanelWidth);
        hn::StoreU(hn::InterleaveUpper(d, even, odd), d, part + (k + i + 1) * kPanelWidth);
      };
      store(0, hn::InterleaveLower(d, load(0), load(2)), hn::InterleaveLower(d, load(1), load(3)));
      store(2, hn::InterleaveUpper(d, load(0), load(2)), hn::InterleaveUpper(d, load(1), load(3)));
    }
#endif
    for (; k < depth; ++k) {
      for (int i = 0; i < 4; ++i) part[k * kPanelWidth + i] = rows[i][k];
    }
  }
}

// Computes fewer than kPanelWidth columns. It uses a buffer, as SIMD stores would overrun `out`.
void MultiplyNarrow(PanelProduct product, const Matrix& out) {
  const bool accumulate = product.accumulate;
  float sums[kTaskRows * kLanes];
  product.out = sums;
  product.out_stride = kLanes;
  product.accumulate = false;
  for (int64_t first = 0; first < out.cols; first += kLanes, product.panel += kLanes) {
    MultiplyPanel<1>(product, out.rows);
    for (int64_t row = 0; row < out.rows; ++row) {
      float* target = out.Row(row) + first;
      for (int64_t i = 0; i < std::min<int64_t>(kLanes, out.cols - first); ++i) {
        target[i] = sums[row * kLanes + i] + (accumulate ? target[i] : 0);
      }
    }
  }
}

void MultiplyTask(const Matrix& x, const float* panels, bool accumulate, const Matrix& out) {
  const int64_t slices = (x.cols - 1) / kMostDepth + 1;
  for (int64_t slice = 0; slice < slices; ++slice) {
    const int64_t k = x.cols * slice / slices;
    for (int64_t column = 0; column < out.cols; column += kPanelWidth) {
      const PanelProduct product{.left = x.Row(0) + k,
                                 .row_stride = x.stride,
                                 .depth_stride = 1,
                                 .panel = panels + column * x.cols + k * kPanelWidth,
                                 .depth = x.cols * (slice + 1) / slices - k,
                                 .out = out.Row(0) + column,
                                 .out_stride = out.stride,
                                 .accumulate = accumulate || slice > 0};
      if (column + kPanelWidth <= out.cols) {
        MultiplyPanel(product, out.rows);
      } else {
        MultiplyNarrow(product, out.Cols(column, out.cols - column));
      }
    }
  }
}

// Every thread of an OpenMP team calls this. `next` is the first task that no thread has claimed.
void MultiplyShare(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out,
                   std::atomic<int64_t>& next) {
  thread_local cpu::Scratch scratch;
  float* panels = scratch.Floats(kTaskColumns * x.cols);
  const int64_t bands = (out.rows - 1) / kTaskRows + 1;
  const int64_t tasks = ((out.cols - 1) / kTaskColumns + 1) * bands;
  int64_t packed = -1;
  while (next < tasks) {
    // Claim many tasks at first, to transpose `w` less often, and fewer later, to balance the load.
    // OpenMP's guided schedule claims twice as many, so one slow core would delay all the others.
    const int64_t run = std::max<int64_t>((tasks - next) / 2 / omp_get_num_threads(), 1);
    const int64_t first = next.fetch_add(run);
    for (int64_t task = first; task < std::min(first + run, tasks); ++task) {
      const int64_t column = task / bands * kTaskColumns;
      const int64_t columns = std::min(kTaskColumns, out.cols - column);
      const int64_t row = task % bands * kTaskRows;
      const int64_t rows = std::min(kTaskRows, out.rows - row);
      if (column != packed) Pack(w.Rows(column, columns), panels);
      packed = column;
      MultiplyTask(x.Rows(row, rows), panels, accumulate,
                   out.Rows(row, rows).Cols(column, columns));
    }
  }
}

}  // namespace kvlab::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlab::simd {

HWY_EXPORT(MultiplyShare);
void Multiply(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out) {
  std::atomic<int64_t> next = 0;
#pragma omp parallel if (omp_in_parallel() == 0)
  HWY_DYNAMIC_DISPATCH(MultiplyShare)(x, w, accumulate, out, next);
}

}  // namespace kvlab::simd

void kvlab::cpu::MatMul(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out) {
  simd::Multiply(x, w, accumulate, out);
}
#endif
