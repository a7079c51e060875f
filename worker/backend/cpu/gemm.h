#pragma once

#include "worker/backend/views.h"

// fp32 products on oneDNN. They use all threads, or only the caller's inside a parallel region,
// where nothing may throw: so a failure fills `out` with NaN, which fails the pass.
namespace kvlab::cpu {

// out = x w', or out += x w'.
void MultiplyTransposed(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out);

// out += x y
void MultiplyAdd(const Matrix& x, const Matrix& y, const Matrix& out);

}  // namespace kvlab::cpu
