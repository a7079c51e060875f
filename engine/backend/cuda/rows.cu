#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/staged_rows.cuh"
#include "engine/backend/cuda/vectors.cuh"

namespace kvlab::cuda {
namespace {

// Copies row rows[i] of `from` to row i of `to` if `gather` is set, and otherwise to row rows[i].
template <typename T, int kCount>
__global__ void __launch_bounds__(kVectorThreads)
    MoveRowsKernel(Matrix from, const int32_t* rows, int64_t count, bool gather, Matrix to) {
  if (VectorIndex() >= count) return;
  const int64_t row = rows[VectorIndex()];
  T* target = to.Row<T>(gather ? VectorIndex() : row);
  for (int i = FirstChannel<kCount>(); i < from.cols; i += ChannelStep<kCount>()) {
    *reinterpret_cast<Pack<T, kCount>*>(target + i) =
        *reinterpret_cast<const Pack<T, kCount>*>(from.Row<T>(row) + i);
  }
}

template <typename T, typename Total, int kCount>
__global__ void __launch_bounds__(kVectorThreads)
    AddRowsKernel(Matrix x, RowTargets targets, Matrix sums) {
  if (VectorIndex() >= x.rows || targets.Row(VectorIndex()) < 0) return;
  Total* target = sums.Row<Total>(targets.Row(VectorIndex()));
  for (int i = FirstChannel<kCount>(); i < x.cols; i += ChannelStep<kCount>()) {
    auto totals = targets.from_zero ? Pack<float, kCount>{} : LoadFloats<kCount>(target + i);
    for (int64_t row = VectorIndex(); row >= 0; row = targets.After(row)) {
      const auto values = LoadFloats<kCount>(x.Row<T>(row) + i);
      const float weight = targets.Weight(row);
#pragma unroll
      for (int j = 0; j < kCount; ++j) totals.items[j] += weight * values.items[j];
    }
    StoreFloats(totals, target + i);
  }
}

__global__ void __launch_bounds__(kStagingThreads)
    RouteKernel(Heads logits, int count, bool over_chosen, int32_t* chosen, float* weights) {
  const StagedRows rows(logits);
  const auto row = static_cast<int>(threadIdx.x);
  if (row >= rows.count()) return;
  const int64_t first = (rows.first() + row) * count;
  RouteToken(rows.Row(row), logits.dim, count, over_chosen, chosen + first, weights + first);
}

__global__ void __launch_bounds__(kVectorThreads) RowDotsKernel(Matrix x, Matrix y, float* dots) {
  const int64_t row = int64_t{blockIdx.x} * (kVectorThreads / kWarp) + threadIdx.x / kWarp;
  if (row >= x.rows) return;
  float sum = 0;
  for (int64_t i = threadIdx.x % kWarp; i < x.cols; i += kWarp)
    sum += x.Row(row)[i] * y.Row(row)[i];
  sum = WarpSum(sum);
  if (threadIdx.x % kWarp == 0) dots[row] = sum;
}

void MoveRows(const Context& context, const Matrix& from, const int32_t* rows, int64_t count,
              bool gather, const Matrix& to) {
  if (count == 0) return;
  WithType(from.type, [&]<typename T>(T) {
    WithPackCount<kPackCount<T>>({AsHeads(from), AsHeads(to)}, nullptr, [&](auto pack) {
      Launch(context, {gather ? "GatherRows" : "CopyRows", 2 * Traffic(from.Rows(0, count))},
             VectorShape(count, from.cols / pack), MoveRowsKernel<T, pack()>, from, rows, count,
             gather, to);
    });
  });
}

}  // namespace

void CopyRows(const Context& context, const Matrix& from, const int32_t* rows, int64_t count,
              const Matrix& to) {
  MoveRows(context, from, rows, count, /*gather=*/false, to);
}

void GatherRows(const Context& context, const Matrix& from, const int32_t* rows, const Matrix& to) {
  MoveRows(context, from, rows, to.rows, /*gather=*/true, to);
}

void AddRows(const Context& context, const Matrix& x, const RowTargets& targets,
             const Matrix& sums) {
  WithType(x.type, [&]<typename T>(T) {
    WithType(sums.type, [&]<typename Total>(Total) {
      WithPackCount<kPackCount<T, Total>>({AsHeads(x), AsHeads(sums)}, nullptr, [&](auto count) {
        Launch(context,
               {"AddRows", Traffic(x) + (targets.from_zero ? 1 : 2) *
                                            Traffic(sums.Rows(0, std::min(x.rows, sums.rows)))},
               VectorShape(x.rows, x.cols / count), AddRowsKernel<T, Total, count()>, x, targets,
               sums);
      });
    });
  });
}

void RowDots(const Context& context, const Matrix& x, const Matrix& y, float* dots) {
  Launch(context, {"RowDots", Traffic(x, y)},
         {dim3(DivideUp(x.rows, kVectorThreads / kWarp)), dim3(kVectorThreads)}, RowDotsKernel, x,
         y, dots);
}

void Route(const Context& context, const Matrix& logits, int count, bool over_chosen,
           int32_t* chosen, float* weights) {
  Launch(context, {"Route", Traffic(logits), 0, 4 * Numbers(logits) * count},
         StagedRows::Shape(AsHeads(logits)), RouteKernel, AsHeads(logits), count, over_chosen,
         chosen, weights);
}

}  // namespace kvlab::cuda
