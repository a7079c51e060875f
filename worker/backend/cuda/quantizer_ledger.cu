#include <algorithm>
#include <type_traits>

#include "worker/backend/cuda/elements.cuh"
#include "worker/backend/cuda/group_rows.cuh"
#include "worker/backend/cuda/operations.h"
#include "worker/quant/coding.h"

// A block takes one key group's tokens in turn, so what counts is the latency of a token. It splits
// CodeOnGrid() in two: a thread or a warp for each coding group fits the grid, and then a thread
// for each direction rounds to it.
namespace kvlab::cuda {
namespace {

constexpr int kMaxThreads = 256;

template <typename Grid>
struct FittedGroup {
  Group group;
  Grid grid;
  int begin;

  // What CodeOnGrid() makes of that direction of the vector.
  __device__ float Decoded(int direction, float value) const {
    return group.IsOutlier(direction - begin) ? RoundToFp16(value) : grid.RoundTrip(value);
  }
};

// A block's shared memory. Direction i belongs to thread i % blockDim.x, and no other writes it.
template <typename Grid>
struct Ledger {
  static int64_t Bytes(int threads, int dim, int group_count) {
    return threads * sizeof(FittedGroup<Grid>) + dim * sizeof(int) +
           (dim + group_count) * sizeof(float);
  }

  __device__ explicit Ledger(int dim)
      : fitted(SharedMemory<FittedGroup<Grid>>()),
        group_of(reinterpret_cast<int*>(fitted + blockDim.x)),
        balances(reinterpret_cast<float*>(group_of + dim)) {}

  // The debt, or while a token is being coded, its sum with the debt. A gap after each coding group
  // keeps groups of 32 from starting in one bank.
  __device__ float& Balance(int direction, int group) const { return balances[direction + group]; }
  __device__ float& Balance(int direction) const { return Balance(direction, group_of[direction]); }

  FittedGroup<Grid>* fitted;  // [threads]
  int* group_of;              // [dim]
  float* balances;            // [dim + group_count]
};

// Grids that come out the same from a group's Extremes() as from all of it. Only speed depends on
// being listed.
template <typename Grid>
constexpr bool kFitsExtremes =
    std::is_same_v<Grid, SignedGrid> || std::is_same_v<Grid, ZeroPointGrid>;

// The first of the highest values that it has been offered. It passes over a NaN.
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

// A group of two: the first lowest and the first highest of `values`, in their order. The whole
// warp must call it.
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

// Fits the coding groups from `first` on, at most as many as there are threads.
template <typename Grid>
__device__ void FitGroups(const Coding& coding, const Ledger<Grid>& ledger, int first) {
  const int thread = threadIdx.x;
  const bool by_warps = kFitsExtremes<Grid> && coding.outliers == 0 &&
                        coding.group_count <= static_cast<int>(blockDim.x) / kWarp;
  const int slot = by_warps ? thread / kWarp : thread;
  if (first + slot >= coding.group_count) return;

  const GroupExtent extent = coding.groups[first + slot];
  const float* values = &ledger.Balance(extent.begin, first + slot);
  const Group group(values, extent.end - extent.begin, 1, coding.outliers);
  const GridSettings settings{extent.bits, coding.dictionary, coding.dictionary_size};
  if (by_warps) {
    const Grid grid(Extremes(values, group.size()), settings);
    if (thread % kWarp == 0) ledger.fitted[slot] = {group, grid, extent.begin};
  } else {
    ledger.fitted[slot] = {group, Grid(group, settings), extent.begin};
  }
}

// Codes the balances into `decoded`, and leaves in them what was lost.
template <typename Grid>
__device__ void CodeBalances(const Coding& coding, const Ledger<Grid>& ledger, int dim,
                             float* decoded) {
  const int thread = threadIdx.x;
  const int threads = blockDim.x;
  for (int first = 0; first < coding.group_count; first += threads) {
    __syncthreads();
    FitGroups(coding, ledger, first);
    __syncthreads();
    for (int i = thread; i < dim; i += threads) {
      const int group = ledger.group_of[i];
      if (group < first || group >= first + threads) continue;
      float& balance = ledger.Balance(i, group);
      const float value = ledger.fitted[group - first].Decoded(i, balance);
      balance -= value;
      decoded[i] = value;
    }
  }
}

template <typename Grid>
__global__ void __launch_bounds__(kMaxThreads, 2)
    LedgerKernel(Coding coding, const int32_t* key_groups, Matrix debts, Matrix x) {
  GroupRows rows(key_groups, x.rows, blockIdx.x);
  int64_t row = rows.Next();
  if (row == GroupRows::kEnd) return;

  const int thread = threadIdx.x;
  const int threads = blockDim.x;
  const auto dim = static_cast<int>(x.cols);
  const Ledger<Grid> ledger(dim);
  for (int group = thread; group < coding.group_count; group += threads) {
    const GroupExtent extent = coding.groups[group];
    for (int i = extent.begin; i < extent.end; ++i) ledger.group_of[i] = group;
  }
  __syncthreads();
  float* debt = debts.Row(blockIdx.x);
  for (int i = thread; i < dim; i += threads) ledger.Balance(i) = debt[i];

  // A thread's first direction, which is its only one up to kMaxThreads, is loaded a token early.
  float ahead = thread < dim ? x.Row(row)[thread] : 0;
  while (row != GroupRows::kEnd) {
    float* vector = x.Row(row);
    for (int i = thread; i < dim; i += threads) {
      ledger.Balance(i) += i == thread ? ahead : vector[i];
    }
    row = rows.Next();
    if (row != GroupRows::kEnd && thread < dim) ahead = x.Row(row)[thread];
    CodeBalances(coding, ledger, dim, vector);
  }
  for (int i = thread; i < dim; i += threads) debt[i] = ledger.Balance(i);
}

template <typename Grid>
void LaunchLedger(const Context& context, const Coding& coding, const int32_t* key_groups,
                  const Matrix& debts, const Matrix& x) {
  const auto dim = static_cast<int>(x.cols);
  const int threads = std::min(static_cast<int>(DivideUp(dim, kWarp)) * kWarp, kMaxThreads);
  Launch(context, "CodeRowsWithDebt",
         {dim3(debts.rows), dim3(threads), Ledger<Grid>::Bytes(threads, dim, coding.group_count)},
         LedgerKernel<Grid>, coding, key_groups, debts, x);
}

}  // namespace

void CodeRowsWithDebt(const Context& context, const Coding& coding, const int32_t* key_groups,
                      const Matrix& debts, const Matrix& x) {
  int row = 0;
#define KVLAB_LAUNCH_LEDGER(name, Grid, side_bits) \
  if (coding.grid == row++) LaunchLedger<Grid>(context, coding, key_groups, debts, x);
  KVLAB_GRIDS(KVLAB_LAUNCH_LEDGER)
#undef KVLAB_LAUNCH_LEDGER
}

}  // namespace kvlab::cuda
