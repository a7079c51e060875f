// Attention of any shape and precision: an online softmax between two cuBLAS products.
//
// A row is one query token and head. Rows are ordered by KV head, then token, then head within the
// group, so that each product is one batch over the KV heads. Kernels give a warp to each row.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "worker/backend/cuda/attention_paths.h"
#include "worker/backend/cuda/elements.cuh"
#include "worker/backend/cuda/launch.cuh"
#include "worker/quant/half.h"

namespace kvlab::cuda {
namespace {

constexpr int kThreads = 256;
// More queries at a time would waste more work outside the mask.
constexpr int64_t kMostQueries = 512;
constexpr int64_t kMostKeys = 2048;
// Rows of scores are padded to a multiple of this, so that cuBLAS finds them aligned.
constexpr int64_t kKeyStep = 8;

// Some of a call's queries and keys, and their arrays in the scratch.
template <typename T>
struct Part {
  TokenRange tokens;  // Counted from the start of the call's tile.
  TokenRange keys;
  int64_t most_queries;
  int64_t most_keys;

  T* queries;          // [rows, dim]
  float* out;          // [rows, dim], not yet divided by `sum`.
  float* max;          // [rows]
  float* sum;          // [rows]
  float* scores;       // [rows, most_keys]
  T* weights;          // [rows, most_keys]; in fp32, the same array.
  T* values;           // [kv_heads, keys, dim], with zeros for what is not finite.
  uint8_t* set_aside;  // [kv_heads, keys]: whether a vector had any such element.

  // Returns the bytes that the arrays take. `scratch` may be null.
  int64_t LayOut(const AttentionCall& call, void* scratch) {
    constexpr int64_t kAlignment = 256;
    int64_t used = 0;
    const auto take = [&](auto*& array, int64_t count) {
      array = static_cast<std::remove_reference_t<decltype(array)>>(Advance(scratch, used));
      used += DivideUp(count * static_cast<int64_t>(sizeof *array), kAlignment) * kAlignment;
    };
    const int64_t rows = most_queries * call.queries.heads;
    take(queries, rows * call.queries.dim);
    take(out, rows * call.queries.dim);
    take(max, rows);
    take(sum, rows);
    take(scores, rows * most_keys);
    if constexpr (std::is_same_v<T, float>) {
      weights = scores;
    } else {
      take(weights, rows * most_keys);
    }
    take(values, call.keys.heads * most_keys * call.queries.dim);
    take(set_aside, call.keys.heads * most_keys);
    return used;
  }
};

template <typename T>
Part<T> LargestPart(const Context& context, const AttentionCall& call) {
  Part<T> part{};
  part.most_queries = std::min(kMostQueries, call.queries.tokens);
  part.most_keys = kMostKeys;
  while (part.LayOut(call, nullptr) > context.scratch_bytes) {
    if (part.most_keys > std::max(kKeyStep, 2 * part.most_queries)) {
      part.most_keys /= 2;
    } else if (part.most_queries > 1) {
      part.most_queries = DivideUp(part.most_queries, 2);
    } else {
      Check(cudaErrorMemoryAllocation, "fitting one token's attention into the scratch");
    }
  }
  part.LayOut(call, context.scratch);
  return part;
}

__device__ inline int64_t WarpIndex() {
  return int64_t{blockIdx.x} * (kThreads / kWarp) + threadIdx.x / kWarp;
}

// The row of the calling warp.
struct Row {
  __device__ Row(const AttentionCall& call, const TokenRange& tokens) {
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

// An earlier result counts as one token whose score is its log-sum.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    BeginRows(const AttentionCall call, const Part<T> part) {
  const Row row(call, part.tokens);
  if (!row.exists) return;
  const int dim = call.queries.dim;
  const T* query = call.queries.Vector<T>(row.token, row.head);
  const T* out = call.out.Vector<T>(row.token, row.head);
  for (int i = row.lane; i < dim; i += kWarp) {
    part.queries[row.index * dim + i] = query[i];
    part.out[row.index * dim + i] = call.merge ? ToFloat(out[i]) : 0;
  }
  if (row.lane != 0) return;
  part.max[row.index] = call.merge ? row.LogSum(call) : -INFINITY;
  part.sum[row.index] = call.merge ? 1 : 0;
}

// A weight of zero would not keep a NaN or an infinity from the rows that do not see it, so those
// are left out of the product. A warp copies one vector.
template <typename T>
__global__ void __launch_bounds__(kThreads) CopyValues(const Heads values, const Part<T> part) {
  const int64_t index = WarpIndex();
  const auto kv_head = static_cast<int>(index / part.keys.size());
  if (kv_head >= values.heads) return;
  const T* vector = values.Vector<T>(part.keys.begin + index % part.keys.size(), kv_head);
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  bool found = false;
  for (int i = lane; i < values.dim; i += kWarp) {
    const bool finite = IsFinite(ToFloat(vector[i]));
    part.values[index * values.dim + i] = finite ? vector[i] : T{};
    found |= !finite;
  }
  found = __any_sync(kAllLanes, found);
  if (lane == 0) part.set_aside[index] = found;
}

// Adds what CopyValues() left out of the `seen` tokens.
template <typename T>
__device__ void AddNonFinite(const Heads& values, const Row& row, const TokenRange& seen,
                             float* out) {
  for (int64_t token = seen.begin; token < seen.end; ++token) {
    for (int i = row.lane; i < values.dim; i += kWarp) {
      const float value = ToFloat(values.Vector<T>(token, row.kv_head)[i]);
      if (!IsFinite(value)) out[i] += value;
    }
  }
}

// Turns scores into weights, relative to the row's largest score so far. The maximum passes over a
// NaN, but its weight is NaN, and so are the row's sum and outputs from then on.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    WeighRows(const AttentionCall call, const Part<T> part) {
  const Row row(call, part.tokens);
  if (!row.exists) return;
  const TokenRange seen = row.seen.Within(part.keys);
  const auto count = static_cast<int>(part.keys.size());
  const auto begin = static_cast<int>(seen.size() > 0 ? seen.begin - part.keys.begin : 0);
  const auto end = static_cast<int>(begin + seen.size());
  const float* scores = part.scores + row.index * part.most_keys;
  T* weights = part.weights + row.index * part.most_keys;

  const float earlier = part.max[row.index];
  float largest = earlier;
#pragma unroll 8
  for (int key = begin + row.lane; key < end; key += kWarp) largest = fmaxf(largest, scores[key]);
  largest = WarpMax(largest);
  __syncwarp();  // Every lane has read what is overwritten below.

  const float base = largest == -INFINITY ? 0 : largest;
  float sum = 0;
  bool set_aside = false;
  for (int key = row.lane; key < count; key += kWarp) {
    float weight = 0;
    if (begin <= key && key < end) {
      weight = expf(scores[key] - base);
      set_aside |= part.set_aside[row.kv_head * count + key] != 0;
    }
    weights[key] = FromFloat<T>(weight);
    sum += weight;
  }
  sum = WarpSum(sum);

  const float factor = expf(earlier - base);
  float* out = part.out + row.index * call.queries.dim;
  if (factor != 1) {
    for (int i = row.lane; i < call.queries.dim; i += kWarp) out[i] *= factor;
  }
  if (__any_sync(kAllLanes, set_aside)) AddNonFinite<T>(call.values, row, seen, out);
  if (row.lane != 0) return;
  part.max[row.index] = largest;
  part.sum[row.index] = part.sum[row.index] * factor + sum;
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    StoreRows(const AttentionCall call, const Part<T> part) {
  const Row row(call, part.tokens);
  const bool blind = row.seen.size() == 0;
  if (!row.exists || (blind && call.merge)) return;
  // Scores that are all -infinity have no softmax.
  const float sum = part.sum[row.index] == 0 ? NAN : part.sum[row.index];
  const int dim = call.queries.dim;
  T* out = call.out.Vector<T>(row.token, row.head);
  for (int i = row.lane; i < dim; i += kWarp) {
    out[i] = FromFloat<T>(blind ? 0 : part.out[row.index * dim + i] / sum);
  }
  if (row.lane == 0) row.LogSum(call) = blind ? -INFINITY : part.max[row.index] + logf(sum);
}

template <typename T>
constexpr cudaDataType_t kBlasType = std::is_same_v<T, float> ? CUDA_R_32F : CUDA_R_16BF;

LaunchShape Warps(int64_t count) {
  return {static_cast<unsigned>(DivideUp(count, kThreads / kWarp)), kThreads};
}

// cuBLAS reads matrices by columns, so both products are given as their transposes.
template <typename T>
void AddKeys(const Context& context, const AttentionCall& call, const Part<T>& part) {
  const int dim = call.queries.dim;
  const int kv_heads = call.keys.heads;
  const int64_t rows = part.tokens.size() * (call.queries.heads / kv_heads);  // Of one KV head.
  const int64_t keys = part.keys.size();
  const float scale = 1 / std::sqrt(static_cast<float>(dim));
  const float zero = 0;
  const float one = 1;
  Check(cublasGemmStridedBatchedEx(context.blas, CUBLAS_OP_T, CUBLAS_OP_N, keys, rows, dim, &scale,
                                   call.keys.Vector<T>(part.keys.begin, 0), kBlasType<T>,
                                   call.keys.token_stride, call.keys.head_stride, part.queries,
                                   kBlasType<T>, dim, rows * dim, &zero, part.scores, CUDA_R_32F,
                                   part.most_keys, rows * part.most_keys, kv_heads,
                                   CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "attention scores");
  Launch(context, "attention values", Warps(kv_heads * keys), CopyValues<T>, call.values, part);
  Launch(context, "attention softmax", Warps(kv_heads * rows), WeighRows<T>, call, part);
  Check(cublasGemmStridedBatchedEx(context.blas, CUBLAS_OP_N, CUBLAS_OP_N, dim, rows, keys, &one,
                                   part.values, kBlasType<T>, dim, keys * dim, part.weights,
                                   kBlasType<T>, part.most_keys, rows * part.most_keys, &one,
                                   part.out, CUDA_R_32F, dim, rows * dim, kv_heads,
                                   CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "attention outputs");
}

template <typename T>
void AttendAs(const Context& context, const AttentionCall& call) {
  Part<T> part = LargestPart<T>(context, call);
  for (int64_t first = 0; first < call.queries.tokens; first += part.most_queries) {
    part.tokens = {first, std::min(first + part.most_queries, call.queries.tokens)};
    const LaunchShape rows = Warps(part.tokens.size() * call.queries.heads);
    const int64_t begin = call.mask.Seen(call.first_query + first).begin;
    const int64_t end = call.mask.Seen(call.first_query + part.tokens.end - 1).end;
    Launch(context, "attention queries", rows, BeginRows<T>, call, part);
    for (int64_t key = begin; key < end; key += part.most_keys) {
      part.keys = {key, std::min(key + part.most_keys, end)};
      AddKeys(context, call, part);
    }
    Launch(context, "attention results", rows, StoreRows<T>, call, part);
  }
}

}  // namespace

void AttendInParts(const Context& context, const AttentionCall& call) {
  WithType(call.queries.type, [&](auto element) { AttendAs<decltype(element)>(context, call); });
}

}  // namespace kvlab::cuda
