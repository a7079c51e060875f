#include <cublas_v2.h>

#include "engine/backend/views.h"
#include "tests/cuda/shim_fixture.h"

namespace kvlab {
namespace {

using testing::ElementsAre;
using testing::IsNan;

using Runtime = ShimTest;

TEST_F(Runtime, TheHostCannotReadDeviceMemory) {
  Write({1});
  EXPECT_DEATH(static_cast<void>(*static_cast<volatile float*>(data_)), "SEGV");
}

TEST_F(Runtime, AKernelCannotBeGivenHostMemory) {
  const cudaLaunchConfig_t config{1, 1, 0, stream_};
  const auto launch = [&](float* data) {
    return cudaLaunchKernelEx(
        &config, +[](Matrix) {}, Matrix{data});
  };
  EXPECT_EQ(launch(data_), cudaSuccess);
  std::vector<float> heap(4);
  float stack = 0;
  EXPECT_DEATH(launch(&heap[1]), "given host memory");
  EXPECT_DEATH(launch(&stack), "given host memory");
}

TEST_F(Runtime, CopiesMustSuitTheirMemory) {
  std::vector<float> host(kCount + 1);
  const auto copy = [&](void* to, const void* from, size_t count, cudaMemcpyKind kind) {
    return cudaMemcpyAsync(to, from, count * 4, kind, stream_);
  };
  EXPECT_EQ(copy(data_, host.data(), kCount, cudaMemcpyHostToDevice), cudaSuccess);
  EXPECT_EQ(copy(data_, host.data(), kCount + 1, cudaMemcpyDefault), cudaErrorInvalidValue);
  EXPECT_EQ(copy(data_, host.data(), 1, cudaMemcpyDeviceToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(copy(host.data(), data_, 1, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemsetAsync(host.data(), 0, 4, stream_), cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Runtime, PinnedMemoryIsReadAsLateAsCanBe) {
  float* pinned = nullptr;
  cudaMallocHost(reinterpret_cast<void**>(&pinned), 4);
  *pinned = 1;
  cudaMemcpyAsync(data_, pinned, 4, cudaMemcpyHostToDevice, stream_);
  *pinned = 2;
  EXPECT_THAT(Read(1), ElementsAre(2));
  cudaFreeHost(pinned);
}

TEST_F(Runtime, OnlyEventsOrderTwoStreams) {
  cudaStream_t other = nullptr;
  cudaEvent_t zeroed = nullptr;
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&zeroed, cudaEventDisableTiming);
  cudaMemsetAsync(data_, 0, 4, other);
  cudaEventRecord(zeroed, other);
  cudaMemsetAsync(data_ + 1, 0, 4, other);
  EXPECT_THAT(Read(2), ElementsAre(IsNan(), IsNan()));
  cudaStreamWaitEvent(stream_, zeroed);
  EXPECT_THAT(Read(2), ElementsAre(0, IsNan()));
  shim::controls().streams_overtake = true;
  EXPECT_THAT(Read(2), ElementsAre(0, 0));
  cudaEventDestroy(zeroed);
}

class Blas : public ShimTest {
 protected:
  Blas() {
    cublasCreate(&blas_);
    cublasSetStream(blas_, stream_);
  }
  ~Blas() override { cublasDestroy(blas_); }

  // The 2 x 3 matrix at the start of `data_`, times the column that follows it.
  cublasStatus_t Multiply(int lda, float* c, cudaDataType c_type = CUDA_R_32F) {
    const float alpha = 2;
    const float beta = 0;
    return cublasGemmEx(blas_, CUBLAS_OP_N, CUBLAS_OP_N, 2, 1, 3, &alpha, data_, CUDA_R_32F, lda,
                        data_ + 6, CUDA_R_32F, 3, &beta, c, c_type, 2, CUBLAS_COMPUTE_32F,
                        CUBLAS_GEMM_DEFAULT);
  }

  cublasHandle_t blas_ = nullptr;
};

TEST_F(Blas, IsColumnMajorAndIgnoresTheOldOutputAtBetaZero) {
  Write({1, 2, 3, 4, 5, 6, 1, 10, 100});
  EXPECT_EQ(Multiply(2, data_ + 9), CUBLAS_STATUS_SUCCESS);
  const std::vector<float> values = Read(12);
  EXPECT_THAT(std::vector(values.begin() + 9, values.end()), ElementsAre(1062, 1284, IsNan()));
}

TEST_F(Blas, RejectsBadShapesTypesAndMemory) {
  EXPECT_EQ(Multiply(1, data_ + 9), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(Multiply(2, data_ + 9, CUDA_R_16BF), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_DEATH((Multiply(2, data_ + kCount - 1), Read(1)), "outside device memory");
}

}  // namespace
}  // namespace kvlab
