#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/operation_list.h"

// The CPU's versions of Backend's operations. They use all threads, but no sum's order depends on
// how many there are. Inside a parallel region, MatMul() uses only the calling thread. A row of its
// result has the same bits whatever other rows are in the call.
namespace kvlab::cpu {

#define KVLAB_DECLARE_ON_CPU(Name, parameters, arguments) void Name parameters;
KVLAB_TUNED_OPERATIONS(KVLAB_DECLARE_ON_CPU)

// `weights` must be flat() or quantized().
void Decode(const StoredMatrix& weights, const Matrix& out);

}  // namespace kvlab::cpu
