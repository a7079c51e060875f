#pragma once

#include <cstdint>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/context.h"
#include "engine/backend/cuda/elements.cuh"

// The gated delta rule, a form of linear attention, in fp32. In place of a KV cache, each head has
// a state matrix S, [key channels, value channels], which is updated for a chunk of 32 tokens at a
// time. If the rows of Q, K and V are the chunk's queries, keys and values:
//
//   U = A (V - D K S)    what each token writes to the state
//   O = D Q S + B U      the tokens' outputs
//   S = d S + K^T L U    the new state
//
// D and L are diagonal. D holds the state's decay from the chunk's start to each token, L holds its
// decay from each token to the chunk's end, and d is its decay over the whole chunk. A and B mix
// the chunk's tokens. None of these depend on S, so they are computed beforehand for all chunks at
// once. Each chunk has one Plan for each value head, which stores them.
namespace kvlab::cuda::delta_rule {

inline constexpr int kChunk = kWarp;  // The number of tokens that are processed together.
inline constexpr int kSlab = 128;     // The number of key channels in shared memory at one time.

using Floats = Pack<float, 4>;

// Each row is padded by four floats, so that neighbouring rows start in different memory banks.
using Square = Floats[kChunk][kChunk / 4 + 1];
using Slab = Floats[kChunk][kSlab / 4 + 1];

// The factors of the state update that do not depend on the state, for one chunk of tokens and one
// value head. The matrices' entries above the diagonal are unused and may be NaN.
struct Plan {
  Square solve;        // A: maps the state's errors in predicting the values to the writes U.
  Square scores;       // B: [t][s] is query t dot key s, times the decay from token s to token t.
  float kept[kChunk];  // D: the state's decay from before the chunk up to each token.
  float left[kChunk];  // L: the state's decay from each token to the end of the chunk.
};

// A range of a call's tokens and value heads, small enough that its Plans fit in scratch memory.
struct Part {
  DeltaRuleCall call;  // Has only this part's tokens, but all the heads.
  int first_head = 0;  // The part has `heads` value heads, starting at this one.
  int heads = 0;
  Plan* plans = nullptr;  // [chunks, heads]
  bool aligned = false;   // Whether all vectors can be read four elements at a time.
};

void PlanChunks(const Context& context, const Part& part);

// The raw bits of four elements of type T. Converting them is left to Widen(), so that a thread
// does not have to wait for a load until it needs the numbers.
template <typename T>
using Quad = Pack<uint32_t, sizeof(T)>;

// Loads channels [first, first + 4) of one vector. Elements outside `x` are read as zeros.
template <typename T>
__device__ inline Quad<T> LoadQuad(const Heads& x, int64_t token, int head, int first,
                                   bool aligned) {
  Quad<T> quad = {};
  if (token >= x.tokens || first >= x.dim) return quad;
  const T* from = x.Vector<T>(token, head) + first;
  if (aligned) return *reinterpret_cast<const Quad<T>*>(from);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t bits = first + i < x.dim ? __float_as_uint(ToFloat(from[i])) : 0;
    if constexpr (sizeof(T) == sizeof(float)) {
      quad.items[i] = bits;
    } else {
      quad.items[i / 2] |= i % 2 == 0 ? bits >> 16 : bits;
    }
  }
  return quad;
}

__device__ inline Floats Widen(const Quad<float>& quad) {
  return {{__uint_as_float(quad.items[0]), __uint_as_float(quad.items[1]),
           __uint_as_float(quad.items[2]), __uint_as_float(quad.items[3])}};
}

__device__ inline Floats Widen(const Quad<Bf16>& quad) {
  return {{HalfOf(quad.items[0], 0), HalfOf(quad.items[0], 1), HalfOf(quad.items[1], 0),
           HalfOf(quad.items[1], 1)}};
}

// Holds one thread's share of a Slab (kSlab channels of a chunk's keys or queries) in registers, on
// its way from global to shared memory. Each warp moves whole rows.
template <typename T, int kThreads>
class SlabShare {
 public:
  __device__ void Load(const Heads& x, int64_t first_token, int head, int first, bool aligned) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      quads_[i] = LoadQuad<T>(x, first_token + Row(i), head, first + 4 * Lane(), aligned);
    }
  }

  __device__ void Store(Slab& slab) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) slab[Row(i)][Lane()] = Widen(quads_[i]);
  }

 private:
  static_assert(kSlab == 4 * kWarp);
  static constexpr int kRows = kChunk * kWarp / kThreads;

  __device__ static int Row(int i) { return static_cast<int>(threadIdx.x) / kWarp * kRows + i; }
  __device__ static int Lane() { return static_cast<int>(threadIdx.x) % kWarp; }

  Quad<T> quads_[kRows];
};

// Returns how many groups of four channels cover the channels [first, min(first + kSlab, dim)).
__device__ inline int QuadsInSlab(int dim, int first) { return (min(dim - first, kSlab) + 3) / 4; }

// These arrange a warp's lanes as 4 rows by 8 columns for a matrix product. Four adjacent lanes
// then read only two addresses, which doubles the speed of 16-byte loads from shared memory.
__device__ inline int LaneRow(int thread) { return thread % 2 + thread % kWarp / 16 * 2; }
__device__ inline int LaneColumn(int thread) { return thread / 2 % 8; }

}  // namespace kvlab::cuda::delta_rule
