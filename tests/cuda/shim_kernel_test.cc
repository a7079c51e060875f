#include <utility>

#include "engine/backend/cuda/elements.cuh"
#include "tests/cuda/shim_fixture.h"

namespace kvlab::cuda {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

using Kernels = ShimTest;

void Idle(float* /*data*/) {}

template <int kThreads>
void __launch_bounds__(kThreads, 2) Bounded(float* /*data*/) {}

TEST_F(Kernels, BadShapesAreRefused) {
  EXPECT_EQ(Run(Idle, 1024, 0, {2, 3, 4}), cudaSuccess);
  for (const dim3 block : {dim3(0), dim3(1025), dim3(33, 32), dim3(1, 1, 65)}) {
    EXPECT_EQ(Run(Idle, block), cudaErrorInvalidConfiguration);
  }
  for (const dim3 grid : {dim3(0), dim3(1U << 31), dim3(1, 65536), dim3(1, 1, 65536)}) {
    EXPECT_EQ(Run(Idle, 1, 0, grid), cudaErrorInvalidConfiguration);
  }
  EXPECT_EQ(Run(Bounded<64>, 64), cudaSuccess);
#ifdef KVLAB_SHIM_CHECKS_LAUNCH_BOUNDS
  EXPECT_EQ(Run(Bounded<64>, 65), cudaErrorInvalidValue);
  EXPECT_EQ(Run(Bounded<96>, 65), cudaSuccess);
#endif
}

TEST_F(Kernels, SharedMemoryIsLimited) {
  constexpr auto kLimit = cudaFuncAttributeMaxDynamicSharedMemorySize;
  EXPECT_EQ(Run(Idle, 1, 48 << 10), cudaSuccess);
  EXPECT_EQ(Run(Idle, 1, (48 << 10) + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFuncSetAttribute(Idle, kLimit, kMaxSharedBytes + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFuncSetAttribute(Idle, kLimit, kMaxSharedBytes), cudaSuccess);
  EXPECT_EQ(Run(Idle, 1, kMaxSharedBytes), cudaSuccess);
}

TEST_F(Kernels, NewMemoryHoldsNaNsInEveryBlock) {
  EXPECT_THAT(Read(kCount), Each(IsNan()));
  Write({0, 0});
  const auto kernel = [](float* data) {
    data[blockIdx.x] = std::exchange(*SharedMemory<float>(), 1);
  };
  Run(kernel, 1, 4, 2);
  EXPECT_THAT(Read(2), Each(IsNan()));
}

TEST_F(Kernels, StrayAccessesEndTheProcess) {
  EXPECT_DEATH(Run([](float* data) { data[threadIdx.x] = 0; }, kCount + 1), "use-after-poison");
  EXPECT_DEATH(Run([](float* data) { data[-1] = 0; }, 1), "use-after-poison");
  EXPECT_DEATH(Run([](float*) { SharedMemory<float>()[threadIdx.x] = 0; }, 4, 12), "overflow");
  EXPECT_DEATH(Run([](float* data) { *reinterpret_cast<Pack<float, 4>*>(data + 2) = {}; }, 1),
               "misaligned");
}

TEST_F(Kernels, StrayCopiesAndMatrixLoadsEndTheProcess) {
  EXPECT_DEATH(Run([](float* data) { CopyAsync(SharedMemory<float>(), data + 1); }, 1, 32),
               "global address is misaligned");
  EXPECT_DEATH(Run([](float* data) { CopyAsync(SharedMemory<float>(), data + kCount); }, 1, 32),
               "outside device memory");
  EXPECT_DEATH(Run([](float* data) { CopyAsync(SharedMemory<float>() + 8, data); }, 1, 32),
               "outside shared memory");
  static uint32_t pairs[4];
  EXPECT_DEATH(Run([](float*) { LoadMatrices(SharedMemory<float>() + 2, pairs); }, 32, 32),
               "shared address is misaligned");
  EXPECT_DEATH(Run([](float*) { LoadMatrices(SharedMemory<float>(), pairs); }, 31, 32),
               "needs all 32 lanes");
}

TEST_F(Kernels, DivergenceEndsTheProcess) {
  const auto two_barriers = [](float*) {
    if (threadIdx.x < 32) __syncthreads();
    if (threadIdx.x >= 32) __syncthreads();
  };
  EXPECT_DEATH(Run(two_barriers, 64), "divergent barriers");
  const auto partial_shuffle = [](float*) {
    if (threadIdx.x < 16) WarpSum(1);
    __syncthreads();
  };
  EXPECT_DEATH(Run(partial_shuffle, 32), "deadlock");
  EXPECT_DEATH(Run([](float*) { threadIdx.x < 16 ? WarpSum(1) : __any_sync(kAllLanes, 1); }, 32),
               "divergent collectives");
}

template <int kWriter, int kReader, bool kBarrier>
void Pass(float* data) {
  float& shared = *SharedMemory<float>();
  WarpSum(1);
  if (threadIdx.x == kWriter) shared = 1;
  if (kBarrier) __syncthreads();
  if (threadIdx.x == kReader) data[blockIdx.x] = shared;
}

TEST_F(Kernels, AMissingBarrierShowsInOneOrderOrTheOther) {
  for (const auto kernel : {Pass<0, 1, false>, Pass<0, 63, false>}) {
    shim::controls().reversed = false;
    Run(kernel, 64, 4, 2);
    EXPECT_THAT(Read(2), ElementsAre(1, IsNan()));
    shim::controls().reversed = true;
    Run(kernel, 64, 4, 2);
    EXPECT_THAT(Read(2), ElementsAre(IsNan(), 1));
  }
  Run(Pass<0, 63, true>, 64, 4, 2);
  EXPECT_THAT(Read(2), Each(1));
}

TEST_F(Kernels, AnAsyncCopyArrivesOnlyAtItsWait) {
  Write({5});
  const auto kernel = [](float* data) {
    float* shared = SharedMemory<float>();
    shared[0] = shared[4] = 1;
    CopyAsync(shared, data);
    CommitCopies();
    CopyAsync(shared + 4, data, false);
    CommitCopies();
    data[4] = shared[0];
    WaitForCopies<1>();
    data[1] = shared[0];
    data[2] = shared[4];
    WaitForCopies<0>();
    data[3] = shared[4];
  };
  Run(kernel, 1, 32);
  EXPECT_THAT(Read(5), ElementsAre(5, 5, IsNan(), 0, IsNan()));
}

TEST_F(Kernels, CollectivesKeepToTheirLanes) {
  const auto kernel = [](float* data) {
    const int lane = static_cast<int>(threadIdx.x);
    const int results[] = {__shfl_sync(kAllLanes, lane, 9, 8),
                           __shfl_up_sync(kAllLanes, lane, 3, 8),
                           __shfl_down_sync(kAllLanes, lane, 3, 8),
                           __shfl_xor_sync(kAllLanes, lane, 4),
                           __popc(__ballot_sync(lane < 12 ? 0xfff : 0xfffff000, lane % 2)),
                           __all_sync(kAllLanes, lane > 0),
                           __syncthreads_or(lane == 30)};
    for (int i = 0; i < 7 && lane == 10; ++i) data[i] = static_cast<float>(results[i]);
  };
  Run(kernel, 32);
  EXPECT_THAT(Read(7), ElementsAre(9, 10, 13, 14, 6, 0, 1));
}

float A(int row, int k) { return static_cast<float>((row * 7 + k * k) % 23); }
float B(int k, int col) { return static_cast<float>((k * 5 + col * col * 3) % 19); }

// The usual way to feed the tensor cores from row-major tiles.
TEST_F(Kernels, LoadedFragmentsMultiplyAsMatrices) {
  const auto kernel = [](float* data) {
    const int lane = static_cast<int>(threadIdx.x);
    auto* tiles = SharedMemory<Bf16[16]>();
    for (int i = 0; i < 16; ++i) {
      tiles[lane][i] = FromFloat<Bf16>(lane < 16 ? A(lane, i) : B(lane - 16, i));
    }
    __syncwarp();
    uint32_t a[4];
    uint32_t b[4];
    float c[4] = {1, 1, 1, 1};
    LoadMatrices(&tiles[lane % 16][lane / 16 * 8], a);
    LoadMatricesTransposed(&tiles[16 + lane % 16][lane / 16 * 8], b);
    MultiplyAdd(a, b[0], b[1], c);
    for (int i = 0; i < 4; ++i) data[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = c[i];
  };
  Run(kernel, 32, 1024);
  std::vector<float> product(kCount, 1);
  for (int i = 0; i < kCount; ++i) {
    for (int k = 0; k < 16; ++k) product[i] += A(i / 8, k) * B(k, i % 8);
  }
  EXPECT_EQ(Read(kCount), product);
}

TEST(Instructions, PairsRoundToEven) {
  EXPECT_EQ(PackPair(1 + 0x1p-8F, 1 + 0x3p-8F), 0x3f823f80);
  EXPECT_EQ(PackPair(NAN, -3.4e38F), 0xff807fff);
}

}  // namespace
}  // namespace kvlab::cuda
