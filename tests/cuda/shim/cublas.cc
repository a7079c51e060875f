#include <cublas_v2.h>

#include <algorithm>
#include <vector>

#include "engine/backend/cuda/instructions.cuh"
#include "tests/cuda/shim/device.h"

struct cublasContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
  cublasMath_t mode = CUBLAS_DEFAULT_MATH;
};

namespace kvlab::shim {
namespace {

// A batch of column-major matrices, each [rows, cols] once `op` is applied.
struct Operand {
  const void* data;
  cudaDataType type;
  cublasOperation_t op;
  int64_t rows;
  int64_t cols;
  int64_t leading;
  int64_t batch_stride;

  int64_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
  bool IsValid() const { return leading >= std::max<int64_t>(1, op == CUBLAS_OP_N ? rows : cols); }

  char* Address(int batch, int64_t row, int64_t col) const {
    const int64_t index = op == CUBLAS_OP_N ? row + col * leading : col + row * leading;
    return static_cast<char*>(const_cast<void*>(data)) +
           (batch * batch_stride + index) * element_bytes();
  }

  void CheckMemory(int batch) const {
    if (rows == 0 || cols == 0) return;
    const char* first = Address(batch, 0, 0);
    if (!IsDeviceMemory(first, Address(batch, rows - 1, cols - 1) + element_bytes() - first)) {
      Fault("a matrix is outside device memory");
    }
    if (reinterpret_cast<uintptr_t>(first) % element_bytes() != 0) Fault("a matrix is misaligned");
  }

  float Get(int batch, int64_t row, int64_t col) const {
    const char* address = Address(batch, row, col);
    if (type == CUDA_R_32F) return *reinterpret_cast<const float*>(address);
    return __uint_as_float(uint32_t{*reinterpret_cast<const uint16_t*>(address)} << 16);
  }

  void Set(int batch, int64_t row, int64_t col, float value) const {
    char* address = Address(batch, row, col);
    if (type == CUDA_R_32F) {
      *reinterpret_cast<float*>(address) = value;
    } else {
      *reinterpret_cast<uint16_t*>(address) = static_cast<uint16_t>(cuda::PackPair(value, 0));
    }
  }
};

// C = alpha A B + beta C
struct Gemm {
  Operand a, b, c;
  float alpha, beta;
  // Unless that is disallowed, cuBLAS may split a sum and keep its parts in C's type.
  bool rounds_parts;

  void Run(int batch) const {
    for (const Operand& operand : {a, b, c}) operand.CheckMemory(batch);
    const int64_t m = a.rows;
    const int64_t depth = a.cols;
    std::vector<float> columns(m * depth);
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t k = 0; k < depth; ++k) columns[k * m + i] = a.Get(batch, i, k);
    }
    for (int64_t j = 0; j < c.cols; ++j) {
      std::vector<float> sums(m);
      for (int64_t k = 0; k < depth; ++k) {
        const float factor = b.Get(batch, k, j);
        for (int64_t i = 0; i < m; ++i) sums[i] += columns[k * m + i] * factor;
        if (rounds_parts && k == depth / 2) {
          for (float& sum : sums) sum = __uint_as_float(cuda::PackPair(0, sum));
        }
      }
      for (int64_t i = 0; i < m; ++i) {
        c.Set(batch, i, j, alpha * sums[i] + (beta == 0 ? 0 : beta * c.Get(batch, i, j)));
      }
    }
  }
};

}  // namespace
}  // namespace kvlab::shim

namespace shim = kvlab::shim;

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED:
      return "the resource allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "an unsupported value or parameter was passed to the function";
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "the requested functionality is not supported";
  }
  return "unknown status";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (shim::StandingError() != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t /*handle*/, void* workspace, size_t bytes) {
  const bool valid =
      reinterpret_cast<uintptr_t>(workspace) % 256 == 0 && shim::IsDeviceMemory(workspace, bytes);
  return valid ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->mode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, 0, b,
                                    b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType a_type, int lda, long long a_stride,
    const void* b, cudaDataType b_type, int ldb, long long b_stride, const void* beta, void* c,
    cudaDataType c_type, int ldc, long long c_stride, int batches, cublasComputeType_t /*compute*/,
    cublasGemmAlgo_t /*algorithm*/) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  const shim::Gemm gemm{{a, a_type, a_op, m, k, lda, a_stride},
                        {b, b_type, b_op, k, n, ldb, b_stride},
                        {c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride},
                        *static_cast<const float*>(alpha),
                        *static_cast<const float*>(beta),
                        c_type == CUDA_R_16BF && handle->mode == CUBLAS_DEFAULT_MATH};
  if (std::min({m, n, k, batches}) < 0 || !gemm.a.IsValid() || !gemm.b.IsValid() ||
      !gemm.c.IsValid()) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (a_type != b_type || (a_type == CUDA_R_32F && c_type != CUDA_R_32F)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (batches > 1 && c_stride == 0) shim::Fault("the outputs of a batch overlap");
  const cudaError_t error = shim::Queue(handle->stream, [gemm, batches] {
    for (int batch = 0; batch < batches; ++batch) gemm.Run(batch);
  });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
