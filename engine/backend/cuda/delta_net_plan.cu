// Computes the terms of a DeltaNet (linear attention) layer that do not depend on its recurrent
// state. Each thread block handles one key head and one chunk of 32 tokens, all in parallel.

#include "engine/backend/cuda/delta_net.cuh"
#include "engine/backend/formulas.h"

namespace kvlab::cuda::delta_net {
namespace {

constexpr int kKeys = 0;
constexpr int kQueries = 1;
// Each warp handles either the keys or the queries of 16 of the chunk's tokens.
constexpr int kWarps = 2 * kChunkTiles;

struct Gates {
  float decay;
  float rate;
};

struct Shared {
  union {
    Rows<kDim> vectors[2];
    float dots[2][kChunk][kChunk + 8];  // [.][t][s] is token t's key or query dot token s's key.
  };
  Gates gates[kWarps][kChunk];
};

// One warp convolves and normalizes the input to get 16 tokens' keys or queries, as `side` selects.
__device__ inline void MakeVectors(const DeltaNetCall& call, int side, int first_row,
                                   Rows<kDim>& rows) {
  const auto head = static_cast<int>(blockIdx.x);
  const int first = static_cast<int>(blockIdx.y) * kChunk + first_row;
  const int channel = 4 * Lane();
  const Heads out = side == kKeys ? call.rule.keys : call.rule.queries;
  const Quad scale = LoadFloats<4>((side == kKeys ? call.key_scale : call.query_scale) + channel);
  ConvolvedRun<kTileSize> run(call, ((side == kKeys ? out.heads : 0) + head) * kDim + channel);
  run.Load(call.input, first);
#pragma unroll
  for (int t = 0; t < kTileSize; ++t) {
    Quad x = run.At(t);
    float squares = 0;
#pragma unroll
    for (const float item : x.items) squares += item * item;
    const float factor = NormFactor(WarpSum(squares), kDim, call.length_epsilon);
#pragma unroll
    for (int i = 0; i < 4; ++i) x.items[i] *= factor * scale.items[i];
    StoreFloats(x, &rows.items[first_row + t][channel]);
    if (first + t < out.tokens) StoreFloats(x, out.Vector<Bf16>(first + t, head) + channel);
  }
}

// Computes `shared.dots`, which overwrites `shared.vectors`. The whole thread block must call it.
__device__ inline void MakeDots(int side, int t, Shared& shared) {
  Tile dots[kChunkTiles] = {};
#pragma unroll
  for (int d = 0; d < kDimTiles; ++d) {
    uint32_t a[4];
    LoadMatrices(shared.vectors[side].TileAt(t, d), a);
#pragma unroll
    for (int s = 0; s < kChunkTiles; ++s) {
      if (s <= t) dots[s].AddDots(a, shared.vectors[kKeys].TileAt(s, d));
    }
  }
  __syncthreads();
#pragma unroll
  for (int s = 0; s < kChunkTiles; ++s) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      shared.dots[side][kTileSize * t + Tile::Row(i)][kTileSize * s + Tile::Column(i)] = dots[s][i];
    }
  }
  __syncthreads();
}

// Returns the factor by which a token decays the head's recurrent state, and how strongly it writes
// to that state. A token past the end of the input leaves the state unchanged.
__device__ inline Gates GatesOf(const DeltaRuleCall& rule, int token, int head) {
  if (token >= rule.a.rows) return {1, 0};
  const float a = ToFloat(rule.a.Row<Bf16>(token)[head]);
  return {expf(LogDecay(a, rule.a_log[head], rule.dt_bias[head])),
          Sigmoid(ToFloat(rule.b.Row<Bf16>(token)[head]))};
}

// One warp computes, in fp32, the factors with which a chunk of tokens updates one value head's
// recurrent state. Lane s computes column s of `plan.reads` and `plan.writes`. `inverse` is column
// s of (I + A)^-1, where A[t][r] is gates[t].rate * dot(key t, key r) for r < t, and otherwise 0.
__device__ inline void PlanHead(const Shared& shared, const Gates (&gates)[kChunk], Plan& plan) {
  const int s = Lane();
  float kept = 1;
  float left = gates[s].rate;
#pragma unroll
  for (int t = 0; t < kChunk; ++t) {
    kept *= t <= s ? gates[t].decay : 1;
    left *= t > s ? gates[t].decay : 1;
  }
  plan.kept[s] = kept;

  float since = gates[s].rate;
  float inverse[kChunk];
  Pack<float, 8> reads;
  Pack<float, 8> writes;
#pragma unroll
  for (int t = 0; t < kChunk; ++t) {
    float recalled = 0;
    float read = 0;
#pragma unroll
    for (int r = 0; r < t; ++r) recalled += shared.dots[kKeys][t][r] * inverse[r];
    inverse[t] = t == s ? 1 : -gates[t].rate * recalled;
#pragma unroll
    for (int r = 0; r <= t; ++r) read += shared.dots[kQueries][t][r] * inverse[r];
    since *= t > s ? gates[t].decay : 1;
    reads.items[t % 8] = since * read;
    writes.items[t % 8] = left * inverse[t];
    if (t % 8 == 7 && s / kTileSize <= t / kTileSize) {
      const int tile = Plan::Index(t / kTileSize, s / kTileSize);
      const int lane = t / 8 % 2 * 16 + s % 16;
      StoreFloats(reads, plan.reads[tile][lane].items);
      StoreFloats(writes, plan.writes[0][tile][lane].items);
#pragma unroll
      for (float& write : writes.items) write -= ToFloat(FromFloat<Bf16>(write));
      StoreFloats(writes, plan.writes[1][tile][lane].items);
    }
  }
}

__global__ void __launch_bounds__(kWarps* kWarp, 3)
    PlanChunk(const DeltaNetCall call, Plan* plans) {
  Shared& shared = *SharedMemory<Shared>();
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  const int side = warp / kChunkTiles;
  MakeVectors(call, side, warp % kChunkTiles * kTileSize, shared.vectors[side]);
  __syncthreads();
  MakeDots(side, warp % kChunkTiles, shared);

  const auto chunk = static_cast<int>(blockIdx.y);
  const int heads = call.rule.values.heads;
  const int group = heads / call.rule.keys.heads;
  for (int member = warp; member < group; member += kWarps) {
    const int head = static_cast<int>(blockIdx.x) * group + member;
    shared.gates[warp][Lane()] = GatesOf(call.rule, chunk * kChunk + Lane(), head);
    __syncwarp();
    PlanHead(shared, shared.gates[warp], plans[chunk * heads + head]);
    __syncwarp();
  }
}

}  // namespace

void PlanChunks(const Context& context, const DeltaNetCall& call, Plan* plans) {
  const Heads& keys = call.rule.keys;
  const double plan_bytes = sizeof(Plan) * DivideUp(keys.tokens, kChunk) * call.rule.values.heads;
  Launch(context, {"DeltaNet's plan", 4 * Traffic(keys) + plan_bytes, 4 * kChunk * Numbers(keys)},
         {dim3(keys.heads, DivideUp(keys.tokens, kChunk)), dim3(kWarps * kWarp), sizeof(Shared)},
         PlanChunk, call, plans);
}

}  // namespace kvlab::cuda::delta_net
