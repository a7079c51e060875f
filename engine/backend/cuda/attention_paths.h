#pragma once

#include "engine/backend/attention.h"
#include "engine/backend/cuda/context.h"

// The ways in which Attend() and AddAttentionReceived() are carried out.
namespace kvlab::cuda {

// Whether the call is in bf16, with heads of 64, 128 or 256 and views aligned to 16 bytes.
bool CanFuse(const AttentionCall& call);
bool CanFuse(const ReceivedCall& call);

// One tensor-core kernel that needs no scratch.
void AttendFused(const Context& context, const AttentionCall& call);

// Two tensor-core kernels, with 8 bytes of scratch for each query token and head.
void AddReceivedFused(const Context& context, const ReceivedCall& call);

// Any call, as cuBLAS products over as many queries and keys at a time as the scratch holds.
void AttendInParts(const Context& context, const AttentionCall& call);
void AddReceivedInParts(const Context& context, const ReceivedCall& call);

// One of the two above, for Attend().
void AttendByOwnKernels(const Context& context, const AttentionCall& call);

// Whether cuDNN is in use, and the call could be fused and has many keys that no query masks.
bool CanSplit(const Context& context, const AttentionCall& call);
void AttendSplit(const Context& context, const AttentionCall& call);

}  // namespace kvlab::cuda
