#include <algorithm>
#include <type_traits>

#include "engine/backend/cuda/elements.cuh"
#include "engine/backend/cuda/group_rows.cuh"
#include "engine/backend/cuda/operations.h"
#include "engine/quant/grid_coding.h"

// Quantization with error feedback. Tokens are clustered by their keys, and a token's rounding
// error (the debt) is added to the next token of its cluster. So one thread block takes a cluster's
// tokens in order. Each group of channels that share a scale is quantized by a warp if the grid is
// `signed` or `zero_point` and no outliers are stored, and otherwise by a single thread.
namespace kvlab::cuda {
namespace {

constexpr int kMaxThreads = 256;

// The kernel's arrays in shared memory. In `balances` and `decoded`, each quantization group is
// followed by one unused slot, so that groups of 32 channels start in different banks.
struct Ledger {
  static int64_t Bytes(int dim, int group_count) {
    return dim * sizeof(int) + 2 * (dim + group_count) * sizeof(float);
  }

  __device__ Ledger(int dim, int group_count)
      : group_of(SharedMemory<int>()),
        balances(reinterpret_cast<float*>(group_of + dim)),
        decoded(balances + dim + group_count) {}

  __device__ int Slot(int channel) const { return channel + group_of[channel]; }

  int* group_of;    // [dim]: the quantization group of each channel.
  float* balances;  // The error carried over, to which the current token's value is added.
  float* decoded;   // `balances` after quantizing and dequantizing.
};

// A running argmax, which prefers the first index on a tie and ignores a NaN.
struct Highest {
  float value = -INFINITY;
  int index = 0;

  __device__ void Offer(float other, int other_index) {
    const bool better = other > value || (other == value && other_index < index);
    value = better ? other : value;
    index = better ? other_index : index;
  }

  __device__ void OfferFromLane(int flip) {
    const float other = __shfl_xor_sync(kAllLanes, value, flip);
    Offer(other, __shfl_xor_sync(kAllLanes, index, flip));
  }
};

// Returns a two-element Group of the minimum and the maximum of `values`, in the order in which
// they first occur. The whole warp must call it.
__device__ Group Extremes(const float* values, int size) {
  Highest high;
  Highest negated_low;
#pragma unroll 4
  for (int i = threadIdx.x % kWarp; i < size; i += kWarp) {
    high.Offer(values[i], i);
    negated_low.Offer(-values[i], i);
  }
#pragma unroll
  for (int flip = 1; flip < kWarp; flip *= 2) {
    high.OfferFromLane(flip);
    negated_low.OfferFromLane(flip);
  }
  const int first = min(high.index, negated_low.index);
  return {values + first, 2, max(high.index, negated_low.index) - first, 0};
}

// Uses one warp to quantize each group of channels that share a scale. `Grid` must keep no state
// between values, and its scale must depend only on the group's minimum and maximum.
template <typename Grid>
__device__ void CodeByWarps(const Coding& coding, const Ledger& ledger) {
  for (int group = threadIdx.x / kWarp; group < coding.group_count; group += blockDim.x / kWarp) {
    const GroupExtent extent = coding.groups[group];
    const int first = extent.begin + group;
    const int size = extent.end - extent.begin;
    const Grid grid(Extremes(ledger.balances + first, size), {extent.bits});
    for (int i = first + threadIdx.x % kWarp; i < first + size; i += kWarp) {
      ledger.decoded[i] = grid.RoundTrip(ledger.balances[i]);
    }
  }
}

__device__ void CodeByThreads(const Coding& coding, const Ledger& ledger) {
  for (int group = threadIdx.x; group < coding.group_count; group += blockDim.x) {
    CodeGroup(coding, group, ledger.decoded + group, 1);
  }
}

// If `Grid` is void, the kernel uses whichever grid `coding` names, with one thread for each group.
template <typename Grid>
__global__ void __launch_bounds__(kMaxThreads, 2)
    LedgerKernel(Coding coding, const int32_t* key_groups, Matrix debts, Matrix x) {
  GroupRows rows(key_groups, x.rows, blockIdx.x);
  int64_t row = rows.Next();
  if (row == GroupRows::kEnd) return;

  const int thread = threadIdx.x;
  const int threads = blockDim.x;
  const auto dim = static_cast<int>(x.cols);
  const Ledger ledger(dim, coding.group_count);
  for (int group = thread; group < coding.group_count; group += threads) {
    const GroupExtent extent = coding.groups[group];
    for (int i = extent.begin; i < extent.end; ++i) ledger.group_of[i] = group;
  }
  __syncthreads();
  float* debt = debts.Row(blockIdx.x);
  for (int i = thread; i < dim; i += threads) ledger.balances[ledger.Slot(i)] = debt[i];

  // Each thread prefetches its first channel of the next token. Most threads have only one channel.
  float ahead = thread < dim ? x.Row(row)[thread] : 0;
  while (row != GroupRows::kEnd) {
    float* vector = x.Row(row);
    for (int i = thread; i < dim; i += threads) {
      const int slot = ledger.Slot(i);
      ledger.decoded[slot] = ledger.balances[slot] += i == thread ? ahead : vector[i];
    }
    row = rows.Next();
    if (row != GroupRows::kEnd && thread < dim) ahead = x.Row(row)[thread];
    __syncthreads();
    if constexpr (std::is_void_v<Grid>) {
      CodeByThreads(coding, ledger);
    } else {
      CodeByWarps<Grid>(coding, ledger);
    }
    __syncthreads();
    for (int i = thread; i < dim; i += threads) {
      const int slot = ledger.Slot(i);
      vector[i] = ledger.decoded[slot];
      ledger.balances[slot] -= ledger.decoded[slot];
    }
  }
  for (int i = thread; i < dim; i += threads) debt[i] = ledger.balances[ledger.Slot(i)];
}

}  // namespace

void CodeRowsWithDebt(const Context& context, const Coding& coding, const int32_t* key_groups,
                      const Matrix& debts, const Matrix& x) {
  const auto plain = [&](std::string_view grid) {
    return coding.outliers == 0 && coding.grid == GridIndex(grid);
  };
  const auto kernel = plain("signed")       ? LedgerKernel<SignedGrid>
                      : plain("zero_point") ? LedgerKernel<ZeroPointGrid>
                                            : LedgerKernel<void>;
  const auto dim = static_cast<int>(x.cols);
  const int threads = std::min(static_cast<int>(DivideUp(dim, kWarp)) * kWarp, kMaxThreads);
  Launch(context, {"CodeRowsWithDebt", Traffic(x, x)},
         {dim3(debts.rows), dim3(threads), Ledger::Bytes(dim, coding.group_count)}, kernel, coding,
         key_groups, debts, x);
}

}  // namespace kvlab::cuda
