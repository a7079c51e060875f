#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/staged_rows.cuh"
#include "engine/backend/cuda/thread_block.cuh"
#include "engine/backend/cuda/warp_hadamard.cuh"
#include "engine/quant/balanced_tile.h"

// Each thread quantizes a whole group (the values that share a scale), by the same functions as the
// CPU. Neighbouring threads take the same group of neighbouring vectors, so they branch alike.
namespace kvlab::cuda {
namespace {

constexpr int kColumnThreads = 128;

__global__ void __launch_bounds__(kStagingThreads, 4) CodeRowsKernel(RowsCall call) {
  const StagedRows rows(call.x);
  const int dim = call.x.dim;
  const int lane = threadIdx.x % kWarp;
  rows.ForEachOfWarp([&](int v) {
    float* x = rows.Row(v);
    for (int i = lane; call.enter.signs != nullptr && i < dim; i += kWarp)
      x[i] *= call.enter.signs[i];
    WarpHadamard(x, dim, call.enter.width);
    for (int i = lane; call.flag != nullptr && i < dim; i += kWarp) {
      // The race is harmless, since every thread writes the same value.
      if (!(fabsf(x[i]) <= call.limit)) *call.flag = 1;
    }
  });
  __syncthreads();
  for (int task = threadIdx.x; task < rows.count() * call.coding.group_count;
       task += kStagingThreads) {
    CodeGroup(call.coding, task / rows.count(), rows.Row(task % rows.count()), 1);
  }
  __syncthreads();
  rows.ForEachOfWarp([&](int v) {
    float* x = rows.Row(v);
    for (int i = lane; call.gain != 1 && i < dim; i += kWarp) x[i] *= call.gain;
    WarpHadamard(x, dim, call.leave.width);
    for (int i = lane; call.leave.signs != nullptr && i < dim; i += kWarp)
      x[i] *= call.leave.signs[i];
  });
  rows.Store(call.out);
}

__global__ void __launch_bounds__(kStagingThreads, 4)
    ChooseEntriesKernel(Coding coding, Heads x, int32_t* entries) {
  const StagedRows rows(x);
  for (int task = threadIdx.x; task < rows.count() * coding.group_count; task += kStagingThreads) {
    const int group = task / rows.count();
    const int v = task % rows.count();
    entries[(rows.first() + v) * coding.group_count + group] =
        ChooseEntry(coding, group, rows.Row(v));
  }
}

// Threads on neighbouring columns already make coalesced loads, so no shared memory is used.
__global__ void __launch_bounds__(kColumnThreads, 4)
    CodeColumnsKernel(Coding coding, int block, Matrix x) {
  const int64_t vector = int64_t{blockIdx.x} * kColumnThreads + threadIdx.x;
  const int64_t first_row = vector / x.cols * block;
  if (first_row < x.rows) CodeVector(coding, x.Row(first_row) + vector % x.cols, x.stride);
}

__global__ void __launch_bounds__(kColumnThreads, 2)
    CodeBalancedKernel(Coding coding, Balancing call) {
  BalancedTile(call, blockIdx.x).Code(coding, ThreadBlock{});
}

}  // namespace

void CodeBalanced(const Context& context, const Coding& coding, const Balancing& call) {
  if (call.tiles == 0) return;
  const double numbers = static_cast<double>(call.tiles * call.tokens * call.dim);
  // The cost counts 12 floating-point operations per number in each of BalancedTile's 17 rounds. A
  // round computes the standard deviations of both the rows and the columns, each in two passes of
  // about three operations per number.
  Launch(context, {"CodeBalanced", 2 * sizeof(float) * numbers, 0, 17 * 12 * numbers},
         {dim3(call.tiles), dim3(kColumnThreads)}, CodeBalancedKernel, coding, call);
}

void CodeRows(const Context& context, const RowsCall& call) {
  Launch(context, {"CodeRows", Traffic(call.x, call.out)}, StagedRows::Shape(call.x),
         CodeRowsKernel, call);
}

void ChooseEntries(const Context& context, const Coding& coding, const Matrix& x,
                   int32_t* entries) {
  if (x.rows == 0) return;
  Launch(context, {"ChooseEntries", Traffic(x), 0, 6 * Numbers(x) * coding.dictionary_size},
         StagedRows::Shape(AsHeads(x)), ChooseEntriesKernel, coding, AsHeads(x), entries);
}

void CodeColumns(const Context& context, const Coding& coding, int block, const Matrix& x) {
  if (x.rows == 0) return;
  Launch(context, {"CodeColumns", Traffic(x, x)},
         {dim3(DivideUp(x.rows / block * x.cols, kColumnThreads)), dim3(kColumnThreads)},
         CodeColumnsKernel, coding, block, x);
}

}  // namespace kvlab::cuda
