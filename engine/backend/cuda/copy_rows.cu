#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/vectors.cuh"

namespace kvlab::cuda {
namespace {

template <typename T, int kCount>
__global__ void __launch_bounds__(kVectorThreads)
    CopyRowsKernel(Matrix from, const int32_t* rows, int64_t count, Matrix to) {
  if (VectorIndex() >= count) return;
  const int64_t row = rows[VectorIndex()];
  for (int i = FirstDirection<kCount>(); i < from.cols; i += DirectionStep<kCount>()) {
    *reinterpret_cast<Pack<T, kCount>*>(to.Row<T>(row) + i) =
        *reinterpret_cast<const Pack<T, kCount>*>(from.Row<T>(row) + i);
  }
}

}  // namespace

void CopyRows(const Context& context, const Matrix& from, const int32_t* rows, int64_t count,
              const Matrix& to) {
  if (count == 0) return;
  WithType(from.type, [&]<typename T>(T) {
    WithPackCount<kPackCount<T>>({AsHeads(from), AsHeads(to)}, nullptr, [&](auto pack) {
      Launch(context, "CopyRows", VectorShape(count, from.cols / pack), CopyRowsKernel<T, pack()>,
             from, rows, count, to);
    });
  });
}

}  // namespace kvlab::cuda
