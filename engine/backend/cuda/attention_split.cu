// Splits attention in three. cuDNN takes the keys that every query attends to, and kvlab's kernels
// take the partly masked keys before and after those. The results are merged by their log-sum-exp.

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/backend/buffer.h"
#include "engine/backend/cuda/attention_paths.h"
#include "engine/backend/cuda/cudnn_attention.h"
#include "engine/backend/cuda/operations.h"
#include "engine/backend/cuda/vectors.cuh"
#include "engine/backend/fast_kernel.h"

namespace kvlab::cuda {
namespace {

// cuDNN gets at most this many query tokens at once. With more, a larger share of the keys would be
// masked for some of them, and so be left to kvlab's slower kernel.
constexpr int64_t kMostCudnnQueries = 4352;

struct Counts {
  alignas(kPackBytes) int32_t queries;
  alignas(kPackBytes) int32_t keys;
};

__global__ void SetCounts(Counts* counts, int32_t queries, int32_t keys) {
  *counts = {queries, keys};
}

// Returns keys that every query of the call attends to. Their number is rounded down to a multiple
// of kCudnnKeyStep, because cuDNN reads keys in blocks and must never read a masked one.
TokenRange UnmaskedKeys(const AttentionCall& call) {
  const TokenRange all = call.mask.Seen(call.first_query)
                             .Within(call.mask.Seen(call.first_query + call.queries.tokens - 1));
  return {all.begin, all.begin + all.size() / kCudnnKeyStep * kCudnnKeyStep};
}

// Compares cuDNN's results for the call's first and last query tokens with those of kvlab's own
// kernels. It overwrites cuDNN's workspace, and waits for the GPU. It returns nothing if the
// inputs have a NaN.
std::optional<bool> MatchesOwnKernels(Context context, AttentionCall call, const Heads& out,
                                      const Heads& log_sums) {
  // The limit on the outputs' relative RMS error, and on the log-sum-exps' absolute RMS error.
  // Rounding alone causes about a tenth of this error.
  constexpr double kMostError = 0.03;
  const Heads queries = call.queries;
  const int64_t first_query = call.first_query;
  auto* sums = static_cast<double*>(context.scratch);
  call.log_sum = static_cast<float*>(Advance(sums, kBufferAlignment));
  call.out = out.Tokens(0, 1);
  call.out.data = Advance(call.log_sum, AlignUp(queries.heads * SizeOf(Type::kF32)));
  call.merge = false;
  context.scratch_bytes = context.cudnn->WorkspaceBytes() / 2;
  context.scratch = Advance(context.scratch, context.scratch_bytes);

  double found[4] = {};
  Check(cudaMemsetAsync(sums, 0, sizeof found, context.stream), "checking cuDNN");
  for (const int64_t token : {int64_t{0}, queries.tokens - 1}) {
    call.queries = queries.Tokens(token, 1);
    call.first_query = first_query + token;
    AttendByOwnKernels(context, call);
    AddSquaredError(context, call.out, out.Tokens(token, 1), sums);
    AddSquaredError(context, {call.log_sum, Type::kF32, 1, queries.heads, 1, queries.heads, 1},
                    log_sums.Tokens(token, 1), sums + 2);
  }
  Check(cudaMemcpyAsync(found, sums, sizeof found, cudaMemcpyDeviceToHost, context.stream),
        "checking cuDNN");
  Check(cudaStreamSynchronize(context.stream), "checking cuDNN");
  if (!std::isfinite(found[0])) return std::nullopt;
  return found[1] <= kMostError * kMostError * found[0] &&
         found[3] <= kMostError * kMostError * 2 * queries.heads;
}

// Computes attention over `keys` with cuDNN and writes it to `call.out`, or merges it into that
// output if `call.merge` is set. Returns false if cuDNN refuses the call, or fails the check
// against kvlab's own kernels.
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

  const Heads each_log_sum{log_sums, Type::kF32, queries.tokens, queries.heads,
                           1,        1,          queries.tokens};
  AttentionCall same = call;
  same.mask.within = keys;

  Launch(context, {"cuDNN's sizes"}, {dim3(1), dim3(1)}, SetCounts, counts,
         static_cast<int32_t>(queries.tokens), static_cast<int32_t>(keys.size()));
  Announce({"cuDNN", 2 * Traffic(queries, call.keys.Tokens(0, keys.size())),
            4 * Numbers(queries) * keys.size()});
  if (!context.cudnn->Attend(
          {queries, call.keys.Tokens(keys.begin, planned), call.values.Tokens(keys.begin, planned),
           &counts->queries, &counts->keys, out, log_sums, context.scratch},
          [&] { return MatchesOwnKernels(context, same, out, each_log_sum); })) {
    return false;
  }
  JoinParts(context, call, out, each_log_sum);
  return true;
}

void AttendInThreeParts(const Context& context, AttentionCall call) {
  const TokenRange unmasked = UnmaskedKeys(call);
  if (!AttendUnmasked(context, call, unmasked)) return AttendByOwnKernels(context, call);
  call.merge = true;
  const TokenRange any = call.SeenByAny();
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
  // A layer with a sliding window never uses cuDNN. Such a layer processes the span in pieces, and
  // with cuDNN its rounding would depend on where the pieces start.
  return context.cudnn != nullptr && call.mask.sliding == 0 && call.dropped == nullptr &&
         CanFuse(call) && IsAligned(call.out, kPackBytes) &&
         call.queries.tokens >= kFewestCudnnQueries &&
         UnmaskedKeys(call).size() >= kFewestCudnnKeys &&
         QueriesThatFit(context, call.queries) > 0 && context.cudnn->Takes(call.keys);
}

void AttendSplit(const Context& context, const AttentionCall& call) {
  // Split the queries into equal parts where possible, since cuDNN needs a separate execution plan
  // for each size.
  const int64_t most = std::min(QueriesThatFit(context, call.queries), kMostCudnnQueries);
  const int64_t step = DivideUp(call.queries.tokens, DivideUp(call.queries.tokens, most));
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
