#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "engine/backend/attention.h"
#include "engine/backend/cuda/elements.cuh"
#include "engine/backend/cuda/launch.cuh"

// Attention scores of any shape and precision, from cuBLAS, as many at a time as the scratch holds.
//
// A row is one query token and head. Rows are ordered by KV head, then token, then head within the
// group, so that each product is one batch over the KV heads. Kernels give a warp to each row.
namespace kvlab::cuda {

inline constexpr int kPartThreads = 256;
// More queries at a time would waste more work outside the mask.
inline constexpr int64_t kMostQueries = 512;
inline constexpr int64_t kMostKeys = 2048;
// Rows of scores are padded to a multiple of this, so that cuBLAS finds them aligned.
inline constexpr int64_t kKeyStep = 8;

// Hands out aligned arrays. With a null `scratch`, it only measures them.
struct ScratchLayout {
  void* scratch = nullptr;
  int64_t used = 0;

  template <typename T>
  void Take(T*& array, int64_t count) {
    constexpr int64_t kAlignment = 256;
    array = static_cast<T*>(Advance(scratch, used));
    used += DivideUp(count * int64_t{sizeof(T)}, kAlignment) * kAlignment;
  }
};

// A part is a block of a call's queries and keys that fits in the scratch, with its arrays there.
template <typename T>
struct ScorePart {
  TokenRange tokens;  // Counted from the start of the call's tile.
  TokenRange keys;
  int64_t most_queries;
  int64_t most_keys;

  T* queries;     // [rows, dim]
  float* max;     // [rows]
  float* sum;     // [rows]
  float* scores;  // [rows, most_keys]

  void LayOut(const AttentionCall& call, ScratchLayout& layout) {
    const int64_t rows = most_queries * call.queries.heads;
    layout.Take(queries, rows * call.queries.dim);
    layout.Take(max, rows);
    layout.Take(sum, rows);
    layout.Take(scores, rows * most_keys);
  }
};

// Lays out the largest part that fits in the scratch. `Part` is ScorePart or derives from it.
template <typename Part>
Part LargestPart(const Context& context, const AttentionCall& call) {
  Part part{};
  part.most_queries = std::min(kMostQueries, call.queries.tokens);
  part.most_keys = kMostKeys;
  const auto lay_out = [&](void* scratch) {
    ScratchLayout layout{scratch};
    part.LayOut(call, layout);
    return layout.used;
  };
  while (lay_out(nullptr) > context.scratch_bytes) {
    if (part.most_keys > std::max(kKeyStep, 2 * part.most_queries)) {
      part.most_keys /= 2;
    } else if (part.most_queries > 1) {
      part.most_queries = DivideUp(part.most_queries, 2);
    } else {
      Check(cudaErrorMemoryAllocation, "fitting one token's attention into the scratch");
    }
  }
  lay_out(context.scratch);
  return part;
}

__device__ inline int64_t WarpIndex() {
  return int64_t{blockIdx.x} * (kPartThreads / kWarp) + threadIdx.x / kWarp;
}

// The row of the calling warp.
struct PartRow {
  __device__ PartRow(const AttentionCall& call, const TokenRange& tokens) {
    const int group = call.queries.heads / call.keys.heads;
    kv_head = static_cast<int>(index / group / tokens.size());
    head = kv_head * group + static_cast<int>(index % group);
    token = tokens.begin + index / group % tokens.size();
    seen = call.mask.Seen(call.first_query + token);
    exists = kv_head < call.keys.heads;
  }

  __device__ float& LogSum(const AttentionCall& call) const {
    return call.log_sum[token * call.queries.heads + head];
  }

  int64_t index = WarpIndex();
  int lane = static_cast<int>(threadIdx.x % kWarp);
  int kv_head;
  int head;
  int64_t token;
  TokenRange seen;
  bool exists;
};

// Puts the row's query into the part, and starts its softmax with no tokens.
template <typename T>
__device__ inline void BeginRow(const AttentionCall& call, const ScorePart<T>& part,
                                const PartRow& row) {
  const int dim = call.queries.dim;
  const T* query = call.queries.Vector<T>(row.token, row.head);
  for (int i = row.lane; i < dim; i += kWarp) part.queries[row.index * dim + i] = query[i];
  if (row.lane != 0) return;
  part.max[row.index] = -INFINITY;
  part.sum[row.index] = 0;
}

// A row's scores for the part's keys. All lanes of the warp must construct it together, and may
// then overwrite the row's scores and maximum.
struct RowScores {
  template <typename T>
  __device__ RowScores(const ScorePart<T>& part, const PartRow& row)
      : seen(row.seen.Within(part.keys)),
        begin(static_cast<int>(seen.size() > 0 ? seen.begin - part.keys.begin : 0)),
        end(static_cast<int>(begin + seen.size())),
        scores(part.scores + row.index * part.most_keys) {
    const float earlier = part.max[row.index];
    largest = earlier;
#pragma unroll 8
    for (int key = begin + row.lane; key < end; key += kWarp) largest = fmaxf(largest, scores[key]);
    largest = WarpMax(largest);
    __syncwarp();
    factor = expf(earlier - Base());
  }

  __device__ float Base() const { return largest == -INFINITY ? 0 : largest; }
  __device__ float Weight(int key) const { return expf(scores[key] - Base()); }

  TokenRange seen;
  int begin;  // The same tokens, counted from the part's first key.
  int end;
  const float* scores;
  float largest;  // The largest score so far, earlier parts included.
  float factor;   // Makes earlier weights relative to `largest`.
};

template <typename T>
inline constexpr cudaDataType_t kBlasType = std::is_same_v<T, float> ? CUDA_R_32F : CUDA_R_16BF;

inline LaunchShape Warps(int64_t count) {
  return {static_cast<unsigned>(DivideUp(count, kPartThreads / kWarp)), kPartThreads};
}

// Fills the part's scores. cuBLAS reads matrices by columns, so it is given the transpose.
template <typename T>
void MultiplyScores(const Context& context, const AttentionCall& call, const ScorePart<T>& part) {
  const int dim = call.queries.dim;
  const int kv_heads = call.keys.heads;
  // The rows of one KV head.
  const int64_t rows = part.tokens.size() * (call.queries.heads / kv_heads);
  const int64_t keys = part.keys.size();
  const float scale = AttentionScale(dim);
  const float zero = 0;
  Check(cublasGemmStridedBatchedEx(context.blas, CUBLAS_OP_T, CUBLAS_OP_N, keys, rows, dim, &scale,
                                   call.keys.Vector<T>(part.keys.begin, 0), kBlasType<T>,
                                   call.keys.token_stride, call.keys.head_stride, part.queries,
                                   kBlasType<T>, dim, rows * dim, &zero, part.scores, CUDA_R_32F,
                                   part.most_keys, rows * part.most_keys, kv_heads,
                                   CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "attention scores");
}

}  // namespace kvlab::cuda
