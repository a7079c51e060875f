#pragma once

#include <cstdint>

#include "common/job/lease.h"
#include "engine/backend/backend.h"

// Measures a device's speed in floating-point operations per second. A multiply-add counts as two.
namespace kvlab {

// A benchmark times `batches` batches of calls and reports the fastest. Each batch makes at least
// one call and lasts at least `seconds`.
struct Timing {
  int batches = 1;
  double seconds = 0;
};

// Measures the operations per second of Backend::MatMul() on [tokens, inputs] x [outputs, inputs].
double ProductRate(Backend& backend, int64_t tokens, int64_t inputs, int64_t outputs,
                   const Timing& timing);

// Measures the device's memory and speed, in a fraction of a second. It uses at most `memory_limit`
// bytes, where 0 means no limit. A speed is reported as 0 if there is too little memory to test it.
Capacity MeasureCapacity(Backend& backend, int64_t memory_limit);

}  // namespace kvlab
