#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "engine/backend/attention.h"
#include "engine/backend/cuda/elements.cuh"
#include "engine/backend/cuda/launch.cuh"

// Computes attention scores with cuBLAS, in parts small enough to fit in the scratch memory.
//
// A row is one query vector, and kernels use one warp for each row. Rows are ordered by KV head,
// then by token, then by query head, so that one batched product covers all KV heads.
namespace kvlab::cuda {

inline constexpr int kPartThreads = 256;
// The most queries and keys to take at once. More queries would waste more work on masked scores.
inline constexpr int64_t kMostQueries = 512;
inline constexpr int64_t kMostKeys = 2048;
// Rows of scores are padded to a multiple of this, so that cuBLAS finds them aligned.
inline constexpr int64_t kKeyStep = 8;

// Divides `scratch` into aligned arrays. If `scratch` is null, it only adds up their sizes.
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

// A range of queries and a range of keys that are processed together, and their scratch arrays.
template <typename T>
struct ScorePart {
  TokenRange tokens;  // The part's query tokens, counted from the call's first query.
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

// Chooses how many queries and keys to process at once, as many as fit in the scratch memory, and
// places their arrays there. `Part` is ScorePart or derives from it.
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

// Identifies the query vector (one head of one token) that the calling warp works on.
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

// Copies the row's query vector into `part.queries`, and resets its running softmax to empty.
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

// One query's scores against the keys `part.keys`. All lanes of a warp must construct it together.
// After that, they may overwrite the query's entries in `part.scores` and `part.max`.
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
  int begin;  // `begin` and `end` give the range `seen`, counted from the part's first key.
  int end;
  const float* scores;
  float largest;  // The largest score so far, including those of earlier ranges of keys.
  float factor;   // Rescales sums that were relative to the previous maximum.
};

template <typename T>
inline constexpr cudaDataType_t kBlasType = std::is_same_v<T, float> ? CUDA_R_32F : CUDA_R_16BF;

inline LaunchShape Warps(int64_t count) {
  return {static_cast<unsigned>(DivideUp(count, kPartThreads / kWarp)), kPartThreads};
}

// Sets `part.scores` to the scaled dot products of `part.queries` and the keys `part.keys`. cuBLAS
// expects column-major matrices, so it is asked for the transposed product.
template <typename T>
void MultiplyScores(const Context& context, const AttentionCall& call, const ScorePart<T>& part) {
  const int dim = call.queries.dim;
  const int kv_heads = call.keys.heads;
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
