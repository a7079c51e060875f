#include "engine/backend/cuda/attention_paths.h"
#include "engine/backend/cuda/operations.h"

namespace kvlab::cuda {

void AttendByOwnKernels(const Context& context, const AttentionCall& call) {
  if (context.fused_attention && CanFuse(call)) {
    AttendFused(context, call);
  } else {
    AttendInParts(context, call);
  }
}

void Attend(const Context& context, const AttentionCall& call) {
  if (call.queries.tokens == 0) return;
  if (CanSplit(context, call)) {
    AttendSplit(context, call);
  } else {
    AttendByOwnKernels(context, call);
  }
}

void AddAttentionReceived(const Context& context, const ReceivedCall& call) {
  if (call.queries.tokens == 0) return;
  if (context.fused_attention && CanFuse(call)) {
    AddReceivedFused(context, call);
  } else {
    AddReceivedInParts(context, call);
  }
}

}  // namespace kvlab::cuda
