// Splits attention in three. cuDNN takes the keys that every query attends to, and kvlab's kernels
// take the partly masked keys before and after those. The results are merged by their log-sum-exp.

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/backend/buffer.h"
#include "engine/backend/cuda/attention_paths.h"
#include "engine/backend/cuda/cudnn_attention.h"
#include "engine/backend/cuda/vectors.cuh"
#include "engine/backend/fast_kernel.h"

namespace kvlab::cuda {
namespace {

constexpr int kCount = kPackCount<Bf16>;

struct Counts {
  alignas(kPackBytes) int32_t queries;
  alignas(kPackBytes) int32_t keys;
};

__global__ void SetCounts(Counts* counts, int32_t queries, int32_t keys) {
  *counts = {queries, keys};
}

// Merges cuDNN's result, `part`, into the call's output, or just copies it if `call.merge` is
// unset. The threads that share an output vector must be in one warp, as they share its `log_sum`.
__global__ void __launch_bounds__(kVectorThreads)
    JoinPart(const AttentionCall call, const Heads part, const float* part_log_sums) {
  const auto [token, head] = PlaceIn(part);
  const bool present = token < part.tokens;
  float* log_sum = call.log_sum + (present ? VectorIndex() : 0);
  const float earlier = present && call.merge ? *log_sum : -INFINITY;
  __syncwarp();
  if (!present) return;
  const float later = part_log_sums[head * part.tokens + token];
  const float largest = fmaxf(earlier, later);
  const float earlier_weight = expf(earlier - largest);
  const float later_weight = expf(later - largest);
  const float sum = earlier_weight + later_weight;
  if (threadIdx.x == 0) *log_sum = largest + logf(sum);

  const int first = FirstChannel<kCount>();
  Bf16* out = call.out.Vector<Bf16>(token, head) + first;
  const auto before = call.merge ? LoadFloats<kCount>(out) : Pack<float, kCount>{};
  auto values = LoadFloats<kCount>(part.Vector<Bf16>(token, head) + first);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values.items[i] = (earlier_weight * before.items[i] + later_weight * values.items[i]) / sum;
  }
  StoreFloats(values, out);
}

// Returns keys that every query of the call attends to. Their number is rounded down to a multiple
// of kCudnnKeyStep, because cuDNN reads keys in blocks and must never read a masked one.
TokenRange UnmaskedKeys(const AttentionCall& call) {
  const TokenRange all = call.mask.Seen(call.first_query)
                             .Within(call.mask.Seen(call.first_query + call.queries.tokens - 1));
  return {all.begin, all.begin + all.size() / kCudnnKeyStep * kCudnnKeyStep};
}

// Adds cuDNN's attention over `keys` to the call's output. Returns false if cuDNN refuses the call.
bool AttendUnmasked(const Context& context, const AttentionCall& call, const TokenRange& keys) {
  const Heads& queries = call.queries;
  const int64_t vectors = queries.tokens * queries.heads;
  void* next = Advance(context.scratch, context.cudnn->WorkspaceBytes());
  const auto take = [&](int64_t bytes) {
    return std::exchange(next, Advance(next, AlignUp(bytes)));
  };
  auto* counts = static_cast<Counts*>(take(sizeof(Counts)));
  auto* log_sums = static_cast<float*>(take(vectors * SizeOf(Type::kF32)));
  const int64_t width = int64_t{queries.heads} * queries.dim;
  const Heads out = AsHeads({next, Type::kBf16, queries.tokens, width, width}, queries.heads);
  // cuDNN builds an execution plan for a maximum number of keys. A range that starts at token 0
  // grows with each call, so its maximum is the whole span. A window of recent keys does not grow.
  const int64_t planned = keys.begin == 0 ? call.keys.tokens : keys.size();

  Launch(context, "attention", {dim3(1), dim3(1)}, SetCounts, counts,
         static_cast<int32_t>(queries.tokens), static_cast<int32_t>(keys.size()));
  if (!context.cudnn->Attend({queries, call.keys.Tokens(keys.begin, planned),
                              call.values.Tokens(keys.begin, planned), &counts->queries,
                              &counts->keys, out, log_sums, context.scratch})) {
    return false;
  }
  Launch(context, "attention", VectorShape(vectors, queries.dim / kCount), JoinPart, call, out,
         log_sums);
  return true;
}

void AttendInThreeParts(const Context& context, AttentionCall call) {
  const TokenRange unmasked = UnmaskedKeys(call);
  if (!AttendUnmasked(context, call, unmasked)) return AttendByOwnKernels(context, call);
  call.merge = true;
  const TokenRange any{call.mask.Seen(call.first_query).begin,
                       call.mask.Seen(call.first_query + call.queries.tokens - 1).end};
  for (const TokenRange band :
       {TokenRange{any.begin, unmasked.begin}, TokenRange{unmasked.end, any.end}}) {
    call.mask.within = band;
    if (band.size() > 0) AttendByOwnKernels(context, call);
  }
}

// Returns how many query tokens' outputs fit in the scratch memory, after cuDNN's workspace.
int64_t QueriesThatFit(const Context& context, const Heads& queries) {
  const int64_t room =
      context.scratch_bytes - context.cudnn->WorkspaceBytes() - 2 * kBufferAlignment;
  return room / (queries.heads * (queries.dim * SizeOf(Type::kBf16) + SizeOf(Type::kF32)));
}

}  // namespace

bool CanSplit(const Context& context, const AttentionCall& call) {
  // With 2^31 or more elements in the keys, cuDNN's 32-bit indices may overflow.
  const bool indices_fit = call.keys.tokens * call.keys.heads * call.keys.dim < int64_t{1} << 31;
  // A layer with a sliding window never uses cuDNN. Such a layer processes the span in pieces, and
  // with cuDNN its rounding would depend on where the pieces start.
  return context.cudnn != nullptr && call.mask.sliding == 0 && CanFuse(call) &&
         IsAligned(call.out, kPackBytes) && indices_fit &&
         UnmaskedKeys(call).size() >= kFewestCudnnKeys && QueriesThatFit(context, call.queries) > 0;
}

void AttendSplit(const Context& context, const AttentionCall& call) {
  const int64_t step = QueriesThatFit(context, call.queries);
  for (int64_t first = 0; first < call.queries.tokens; first += step) {
    const int64_t count = std::min(step, call.queries.tokens - first);
    AttentionCall part = call;
    part.queries = call.queries.Tokens(first, count);
    part.first_query += first;
    part.out = call.out.Tokens(first, count);
    part.log_sum += first * call.queries.heads;
    AttendInThreeParts(context, part);
  }
}

}  // namespace kvlab::cuda
