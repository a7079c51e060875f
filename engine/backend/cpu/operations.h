#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/operation_list.h"

// Backend's operations of the same names, on all threads. No sum's order depends on how many there
// are. MatMul() takes one inside a parallel region, and its rows do not depend on each other.
namespace kvlab::cpu {

#define KVLAB_DECLARE_ON_CPU(Name, parameters, arguments) void Name parameters;
KVLAB_OPERATIONS(KVLAB_DECLARE_ON_CPU)

void Decode(const StoredMatrix& weights, const Matrix& out);

}  // namespace kvlab::cpu
