#pragma once

#include <cstdint>

#include "common/job/lease.h"
#include "engine/backend/backend.h"

// How fast a device is, in operations a second. A multiply-add counts two.
namespace kvlab {

// A rate is that of the fastest of `batches`, each kept up for `seconds` and for one call at least.
struct Timing {
  int batches = 1;
  double seconds = 0;
};

// Of Backend::MatMul(), [tokens, inputs] by [outputs, inputs].
double ProductRate(Backend& backend, int64_t tokens, int64_t inputs, int64_t outputs,
                   const Timing& timing);

// Takes a fraction of a second on any device, and stays within `memory_limit` unless that is 0. A
// rate is 0 if there is no room to measure it.
Capacity MeasureCapacity(Backend& backend, int64_t memory_limit);

}  // namespace kvlab
