#include "engine/backend/cuda/cublas_loader.h"

#include <cublas_v2.h>
#include <gmock/gmock.h>

#include "common/base/error.h"

namespace kvlab::cuda {
namespace {

TEST(CublasLoader, SaysWhatToInstall) {
  EXPECT_THAT([] { OpenCublas("libcublas.so.0"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("`pip install ")));
}

// cuBLAS answers these with no card.
TEST(CublasLoader, ReachesEachFunctionOfTheToolkitsLibrary) {
  constexpr cublasStatus_t kNoHandle = CUBLAS_STATUS_NOT_INITIALIZED;
  EXPECT_THAT(cublasGetStatusString(kNoHandle), testing::HasSubstr("not initialized"));
  EXPECT_EQ(cublasSetStream(nullptr, nullptr), kNoHandle);
  EXPECT_EQ(cublasSetWorkspace(nullptr, nullptr, 0), kNoHandle);
  EXPECT_EQ(cublasSetMathMode(nullptr, CUBLAS_DEFAULT_MATH), kNoHandle);
  EXPECT_EQ(cublasGemmEx(nullptr, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, nullptr, nullptr, CUDA_R_32F,
                         1, nullptr, CUDA_R_32F, 1, nullptr, nullptr, CUDA_R_32F, 1,
                         CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
            kNoHandle);
  EXPECT_EQ(
      cublasGemmStridedBatchedEx(nullptr, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, nullptr, nullptr,
                                 CUDA_R_32F, 1, 1, nullptr, CUDA_R_32F, 1, 1, nullptr, nullptr,
                                 CUDA_R_32F, 1, 1, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
      kNoHandle);
  cublasHandle_t handle = nullptr;
  const bool has_card = cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS;
  EXPECT_EQ(cublasDestroy(handle), has_card ? CUBLAS_STATUS_SUCCESS : kNoHandle);
}

}  // namespace
}  // namespace kvlab::cuda
