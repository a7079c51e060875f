#pragma once

#include <cstdint>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/context.h"
#include "engine/backend/cuda/elements.cuh"

// The gated delta rule in chunked form. With a chunk's tokens as the rows of Q, K and V, and S the
// state before the chunk:
//
//   U   = solve (V - kept K S)        what each token writes to the state
//   out = kept Q S + scores U
//   S   = kept[last] S + K' (left U)
//
// `solve`, `scores`, `kept` and `left` (see Plan) do not depend on S, so they are computed for all
// chunks at once. Only these three lines go chunk by chunk. All arithmetic is in fp32.
namespace kvlab::cuda::delta_rule {

inline constexpr int kChunk = kWarp;  // The tokens of a chunk.
inline constexpr int kSlab = 128;  // A slab is the key channels that shared memory holds at once.

using Floats = Pack<float, 4>;

// Rows have an odd number of packs, so that neighbours start in different banks.
using Square = Floats[kChunk][kChunk / 4 + 1];
using Slab = Floats[kChunk][kSlab / 4 + 1];

// What one chunk and value head need besides the state. Entries above a diagonal may be NaN.
struct Plan {
  Square solve;        // The inverse of the chunk's triangular system, with its decays and gates.
  Square scores;       // [t][s] is q[t] . k[s], times the decay from s to t.
  float kept[kChunk];  // The decay from before the chunk to each token.
  float left[kChunk];  // The decay from each token to the end of the chunk.
};

// A part of a call whose plans fit in the scratch.
struct Part {
  DeltaRuleCall call;  // Cut to the part's tokens, but with every head.
  int first_head = 0;  // The part has `heads` value heads, starting at this one.
  int heads = 0;
  Plan* plans = nullptr;  // [chunks, heads]
  bool aligned = false;   // Whether all vectors consist of whole, aligned quads.
};

// Queues the kernel that fills part.plans.
void PlanChunks(const Context& context, const Part& part);

// Four elements as they lie in memory. Only Widen() waits for their load.
template <typename T>
using Quad = Pack<uint32_t, sizeof(T)>;

// Elements outside `x` are read as zeros.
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

// One thread's share of a slab on its way from global to shared memory. A warp moves whole rows.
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

// The number of quads that hold data in the slab that starts at key channel `first`.
__device__ inline int QuadsInSlab(int dim, int first) { return (min(dim - first, kSlab) + 3) / 4; }

// In a product, a warp's lanes form 4 rows by 8 columns. Among four neighbouring lanes each operand
// is then read by two, which lets shared memory serve 16-byte loads by half warps, not by quarters.
__device__ inline int LaneRow(int thread) { return thread % 2 + thread % kWarp / 16 * 2; }
__device__ inline int LaneColumn(int thread) { return thread / 2 % 8; }

}  // namespace kvlab::cuda::delta_rule
