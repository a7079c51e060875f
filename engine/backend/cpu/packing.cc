#include "engine/backend/cpu/operations.h"
#include "engine/backend/cpu/scratch.h"
#include "engine/backend/tile_coder.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/backend/cpu/packing.cc"
#include <hwy/foreach_target.h>
// foreach_target.h compiles this file once for each instruction set. It must precede highway.h.
#include <hwy/highway.h>

#include "engine/backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvlab::simd::HWY_NAMESPACE {

template <int kTokens>
struct VectorThread : SingleThread<kTokens> {
  void Multiply(const TileProduct& product) const {
    MultiplyLanes<kTokens>(product.left, product.stride, product.rows, product.depth, product.x,
                           product.out);
  }
};

// HWY_FLATTEN inlines the scalar code of TileCoder, so that the compiler can vectorize it.
template <int kTokens>
HWY_FLATTEN void CodeLanes(const PackingCall& call, int64_t task, bool encode,
                           const PackingRoom& room) {
  const VectorThread<kTokens> team;
  const TileCoder coder(team, call, task, room);
  encode ? coder.Encode() : coder.Decode();
}

// Coding a whole tile of 32 tokens at once is fastest. But that wastes most of the work if the call
// has only a few tokens, as in generation, so such a call takes kFew at a time.
void CodeTask(const PackingCall& call, int64_t task, bool encode, const PackingRoom& room) {
  constexpr int kFew = HWY_MAX(kLanes, 8);
  if (call.vectors.tokens > kFew) return CodeLanes<kTileTokens>(call, task, encode, room);
  // With so few tokens, most of the time goes into loading the head's transform, so prefetch it.
  constexpr int kLineFloats = 16;
  const HeadFormat& format = call.pages.formats[task % call.pages.heads];
  const float* matrix = encode ? format.forth : format.back;
  for (int i = 0; matrix != nullptr && i < format.dim * format.dim; i += kLineFloats)
    __builtin_prefetch(matrix + i, 0, 2);
  CodeLanes<kFew>(call, task, encode, room);
}

}  // namespace kvlab::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlab::simd {

HWY_EXPORT(CodeTask);
void CodeTokens(const PackingCall& call, bool encode) {
  const int64_t tasks = PackingTasks(call);
#pragma omp parallel for schedule(dynamic) if (tasks > 1)
  for (int64_t task = 0; task < tasks; ++task) {
    thread_local cpu::Scratch scratch;
    const auto room = PackingRoom::In(scratch.Floats(PackingRoom::Floats(call.pages)), call.pages);
    HWY_DYNAMIC_DISPATCH(CodeTask)(call, task, encode, room);
    if (encode) TileCoder(SingleThread<>{}, call, task, room).FinishEncoding();
  }
}

}  // namespace kvlab::simd

void kvlab::cpu::EncodeTokens(const PackingCall& call) { simd::CodeTokens(call, true); }
void kvlab::cpu::DecodeTokens(const PackingCall& call) { simd::CodeTokens(call, false); }
#endif
