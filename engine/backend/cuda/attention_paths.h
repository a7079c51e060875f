#pragma once

#include "engine/backend/attention.h"
#include "engine/backend/cuda/context.h"

// The ways in which Attend() and AddAttentionReceived() are carried out.
namespace kvlab::cuda {

// Whether the call is in bf16, with heads of 64, 128 or 256 and views aligned to 16 bytes.
bool CanFuse(const AttentionCall& call);
bool CanFuse(const ReceivedCall& call);

// This runs one tensor-core kernel, and needs no scratch.
void AttendFused(const Context& context, const AttentionCall& call);

// This runs two tensor-core kernels, with 8 bytes of scratch for each query token and head.
void AddReceivedFused(const Context& context, const ReceivedCall& call);

// These take any call, as cuBLAS products over as many queries and keys as the scratch holds.
void AttendInParts(const Context& context, const AttentionCall& call);
void AddReceivedInParts(const Context& context, const ReceivedCall& call);

// Runs AttendFused() if it can, and otherwise AttendInParts(). It never uses cuDNN.
void AttendByOwnKernels(const Context& context, const AttentionCall& call);

// Whether cuDNN is in use, and the call could be fused and has many keys that no query masks.
bool CanSplit(const Context& context, const AttentionCall& call);
void AttendSplit(const Context& context, const AttentionCall& call);

}  // namespace kvlab::cuda
