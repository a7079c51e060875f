#pragma once

#include "engine/backend/views.h"

namespace kvlab::cpu {

// out = x w', or out += x w', in fp32. On all threads, or on one inside a parallel region. No sum's
// order depends on the threads or on the number of rows.
void MultiplyTransposed(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out);

}  // namespace kvlab::cpu
