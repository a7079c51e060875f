#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "engine/backend/cuda/operations.h"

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

// cuBLAS is column-major and so sees each matrix transposed. This therefore asks it for the
// transpose of `out`. Any strides work, but it is fastest if every row is aligned to 16 bytes.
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

}  // namespace kvlab::cuda
