#include "worker/backend/cuda/attention_paths.h"
#include "worker/backend/cuda/operations.h"

namespace kvlab::cuda {

void Attend(const Context& context, const AttentionCall& call) {
  if (call.queries.tokens == 0) return;
  if (CanFuse(call)) {
    AttendFused(context, call);
  } else {
    AttendInParts(context, call);
  }
}

void AddAttentionReceived(const Context& context, const ReceivedCall& call) {
  if (call.queries.tokens == 0) return;
  if (CanFuse(call)) {
    AddReceivedFused(context, call);
  } else {
    AddReceivedInParts(context, call);
  }
}

}  // namespace kvlab::cuda
