#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/operation_list.h"

// The CPU's versions of Backend's operations. They use all threads, but the order of each sum does
// not depend on the thread count. Inside a parallel region, MatMul() uses only the calling thread.
// Each row of MatMul()'s result is bit-identical whichever other rows are in the same call.
namespace kvlab::cpu {

#define KVLAB_DECLARE_ON_CPU(Name, parameters, arguments) void Name parameters;
KVLAB_TUNED_OPERATIONS(KVLAB_DECLARE_ON_CPU)

// Unquantized `weights` must be in plain row order, neither transposed nor interleaved.
void Decode(const StoredMatrix& weights, const Matrix& out);

}  // namespace kvlab::cpu
