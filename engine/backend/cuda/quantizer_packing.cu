#include <algorithm>

#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/thread_block.cuh"
#include "engine/backend/tile_coder.h"

// Each thread block runs a TileCoder for one task after another, in its own part of the scratch.
namespace kvlab::cuda {
namespace {

// This many thread blocks fill any card.
constexpr int64_t kMostPackingBlocks = 1056;

// Encoding and decoding each have two kernels. The one with `kShared` keeps PackingRoom::busy in
// shared memory. Few such thread blocks fit on a multiprocessor, so each has more threads. That
// leaves too few registers for TileCoder::FinishEncoding(), so formats with Packing::kGroups are
// always encoded by the kernel without `kShared`.
template <bool kShared>
constexpr int kPackingThreads = kShared ? 512 : 256;

template <bool kEncode, bool kShared>
__global__ void __launch_bounds__(kPackingThreads<kShared>, 1)
    CodeTokensKernel(const PackingCall call, float* rooms) {
  const ThreadBlock team;
  auto room = PackingRoom::In(rooms + blockIdx.x * PackingRoom::Floats(call.pages), call.pages);
  if constexpr (kShared) room.busy = SharedMemory<float>();
  const auto tasks = static_cast<int>(PackingTasks(call));
  for (int task = blockIdx.x; task < tasks; task += gridDim.x) {
    const TileCoder coder(team, call, task, room);
    kEncode ? coder.Encode() : coder.Decode();
    if constexpr (kEncode && !kShared) coder.FinishEncoding();
  }
}

template <bool kEncode>
void CodeTokens(const Context& context, std::string_view name, const PackingCall& call) {
  constexpr int64_t kFloatBytes = sizeof(float);
  const int64_t rooms = context.scratch_bytes / kFloatBytes / PackingRoom::Floats(call.pages);
  if (rooms == 0) Check(cudaErrorMemoryAllocation, "laying out a packed cache's scratch");
  // The cost counts a product with a [dim, dim] transform, even for a format that has none.
  const KernelCost cost{name, Traffic(call.vectors) + call.pages.Bytes(call.vectors.tokens), 0,
                        2 * Numbers(call.vectors) * call.vectors.dim};
  const dim3 grid(std::min({PackingTasks(call), rooms, kMostPackingBlocks}));
  const int64_t busy_bytes = PackingRoom::BusyFloats(call.pages) * kFloatBytes;
  auto* scratch = static_cast<float*>(context.scratch);
  if (busy_bytes <= kMaxSharedBytes && !(kEncode && call.pages.grouped)) {
    Launch(context, cost, {grid, dim3(kPackingThreads<true>), busy_bytes},
           CodeTokensKernel<kEncode, true>, call, scratch);
  } else {
    Launch(context, cost, {grid, dim3(kPackingThreads<false>)}, CodeTokensKernel<kEncode, false>,
           call, scratch);
  }
}

}  // namespace

void EncodeTokens(const Context& context, const PackingCall& call) {
  CodeTokens<true>(context, "EncodeTokens", call);
}

void DecodeTokens(const Context& context, const PackingCall& call) {
  CodeTokens<false>(context, "DecodeTokens", call);
}

}  // namespace kvlab::cuda
