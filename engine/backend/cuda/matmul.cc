#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/error.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/uploader.h"

namespace kvlab::cuda {
namespace {

cudaDataType DataType(const Matrix& x) { return x.type == Type::kF32 ? CUDA_R_32F : CUDA_R_16BF; }

int Size(int64_t size) {
  if (!std::in_range<int>(size))
    Fail(ErrorKind::kInternal, "the size {} is too large for cuBLAS", size);
  return static_cast<int>(size);
}

// cuBLAS checks the leading dimension even for a single row, whose stride may be anything.
int Leading(const Matrix& x) { return Size(x.rows == 1 ? std::max(x.stride, x.cols) : x.stride); }

}  // namespace

// cuBLAS is column-major and sees each matrix transposed, so this function asks it to compute out^T
// = w x^T. Any strides work, but cuBLAS is fastest if every row is aligned to 16 bytes.
void MatMul(const Context& context, const Matrix& x, const Matrix& w, bool accumulate,
            const Matrix& out) {
  const float alpha = 1;
  const float beta = accumulate ? 1 : 0;
  Check(
      cublasGemmEx(context.blas, CUBLAS_OP_T, CUBLAS_OP_N, Size(w.rows), Size(x.rows), Size(x.cols),
                   &alpha, w.data, DataType(w), Leading(w), x.data, DataType(x), Leading(x), &beta,
                   out.data, DataType(out), Leading(out), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
      "MatMul");
}

void AddOuterProducts(const Context& context, const Heads& x, const Heads& y, const Heads& sums) {
  const float one = 1;
  const Matrix left = y.Head(0);
  const Matrix right = x.Head(0);
  Check(cublasGemmStridedBatchedEx(
            context.blas, CUBLAS_OP_N, CUBLAS_OP_T, y.dim, x.dim, Size(x.tokens), &one, y.data,
            DataType(left), Leading(left), y.head_stride, x.data, DataType(right), Leading(right),
            x.head_stride, &one, sums.data, CUDA_R_32F, Leading(sums.Head(0)), sums.head_stride,
            x.heads, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "AddOuterProducts");
}

// All products in a cuBLAS batch must have the same shape, so `x` is cut into pieces of kGroupRows
// rows, with one product for each piece. The products of one RowGroup point to the same weights.
void MultiplyGroups(const Context& context, Uploader& uploader, const Matrix& x,
                    std::span<const RowGroup> groups, const Matrix& out) {
  const int64_t count = x.rows / kGroupRows;
  std::vector<void*> pointers;  // [3, count]: those to the weights, the inputs and the outputs.
  for (const auto& [rows, weight] : groups)
    pointers.insert(pointers.end(), rows / kGroupRows, weight.data);
  for (const Matrix& all : {x, out}) {
    for (int64_t i = 0; i < count; ++i)
      pointers.push_back(all.Rows(i * kGroupRows, kGroupRows).data);
  }
  const auto bytes = static_cast<int64_t>(pointers.size() * sizeof(void*));
  if (bytes > context.scratch_bytes)
    Check(cudaErrorMemoryAllocation, "listing a batch of products");
  uploader.Upload(pointers.data(), bytes, context.scratch);
  auto* const* listed = static_cast<void* const*>(context.scratch);
  const Matrix& w = groups.front().weight;
  const float alpha = 1;
  const float beta = 0;
  Check(cublasGemmBatchedEx(context.blas, CUBLAS_OP_T, CUBLAS_OP_N, Size(w.rows), kGroupRows,
                            Size(x.cols), &alpha, listed, DataType(w), Leading(w), listed + count,
                            DataType(x), Leading(x), &beta, listed + 2 * count, DataType(out),
                            Leading(out), Size(count), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "GroupedMatMul");
}

}  // namespace kvlab::cuda
