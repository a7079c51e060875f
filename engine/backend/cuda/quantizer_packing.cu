#include <algorithm>

#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/thread_block.cuh"
#include "engine/backend/tile_coder.h"

// Each thread block runs a TileCoder for one task after another, in its own part of the scratch.
namespace kvlab::cuda {
namespace {

// This many thread blocks fill any card, yet are few enough that their scratch mostly stays in the
// L2 cache.
constexpr int64_t kMostPackingBlocks = 1056;

// The grids that quantize groups need more registers than the others, so they have their own
// kernel.
enum class Coder { kEncoder, kGroupEncoder, kDecoder };

// Whether a TileCoder's busy scratch fits in shared memory.
__host__ __device__ inline bool SharesRoom(const PackedPages& pages) {
  return PackingRoom::BusyFloats(pages) * sizeof(float) <= kMaxSharedBytes;
}

template <Coder kCoder, int kPackingThreads, int kBlocks, bool kShared>
__global__ void __launch_bounds__(kPackingThreads, kBlocks)
    CodeTokensKernel(const PackingCall call, float* rooms) {
  const ThreadBlock team;
  auto room = PackingRoom::In(rooms + blockIdx.x * PackingRoom::Floats(call.pages), call.pages);
  if (kShared) room.busy = SharedMemory<float>();
  for (int64_t task = blockIdx.x; task < PackingTasks(call); task += gridDim.x) {
    const TileCoder coder(team, call, task, room);
    if constexpr (kCoder == Coder::kDecoder) {
      coder.Decode();
    } else {
      coder.Encode();
      if constexpr (kCoder == Coder::kGroupEncoder) coder.FinishEncoding();
    }
  }
}

template <Coder kCoder, int kPackingThreads, int kBlocks, bool kShared>
void CodeTokens(const Context& context, std::string_view name, const PackingCall& call) {
  const int64_t rooms =
      context.scratch_bytes / int64_t{sizeof(float)} / PackingRoom::Floats(call.pages);
  if (rooms == 0) Check(cudaErrorMemoryAllocation, "laying out a packed cache's scratch");
  // The cost counts a product with a [dim, dim] transform, even for a format that has none.
  Launch(context,
         {name, Traffic(call.vectors) + call.pages.Bytes(call.vectors.tokens), 0,
          2 * Numbers(call.vectors) * call.vectors.dim},
         {dim3(std::min({PackingTasks(call), rooms, kMostPackingBlocks})), dim3(kPackingThreads),
          kShared ? PackingRoom::BusyFloats(call.pages) * int64_t{sizeof(float)} : 0},
         CodeTokensKernel<kCoder, kPackingThreads, kBlocks, kShared>, call,
         static_cast<float*>(context.scratch));
}

template <Coder kCoder>
void Variant(const Context& context, std::string_view name, const PackingCall& call) {
  static const int v = getenv("V") ? atoi(getenv("V")) : 0;
  if (v == 2 || !SharesRoom(call.pages))
    return CodeTokens<kCoder, 256, 1, false>(context, name, call);
  if (v == 1) return CodeTokens<kCoder, 512, 1, true>(context, name, call);
  CodeTokens<kCoder, 256, 2, true>(context, name, call);
}

}  // namespace

void EncodeTokens(const Context& context, const PackingCall& call) {
  if (call.pages.grouped)
    return CodeTokens<Coder::kGroupEncoder, 256, 1, false>(context, "EncodeTokens", call);
  Variant<Coder::kEncoder>(context, "EncodeTokens", call);
}

void DecodeTokens(const Context& context, const PackingCall& call) {
  Variant<Coder::kDecoder>(context, "DecodeTokens", call);
}

}  // namespace kvlab::cuda
