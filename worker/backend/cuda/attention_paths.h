#pragma once

#include "worker/backend/attention.h"
#include "worker/backend/cuda/context.h"

// The two ways in which Attend() is carried out.
namespace kvlab::cuda {

// Whether the call is in bf16, with heads of 64, 128 or 256 and views aligned to 16 bytes.
bool CanFuse(const AttentionCall& call);

// One tensor-core kernel that needs no scratch.
void AttendFused(const Context& context, const AttentionCall& call);

// Any call, as cuBLAS products over as many queries and keys at a time as the scratch holds.
void AttendInParts(const Context& context, const AttentionCall& call);

}  // namespace kvlab::cuda
