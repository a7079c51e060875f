#include "worker/backend/cpu/gemm.h"

#include <dnnl.h>

#include <algorithm>
#include <cmath>

namespace kvlab::cpu {
namespace {

void Sgemm(const Matrix& x, char transpose, const Matrix& y, float beta, const Matrix& out) {
  const dnnl_status_t status =
      dnnl_sgemm('N', transpose, out.rows, out.cols, x.cols, 1, x.Row(0), x.stride, y.Row(0),
                 y.stride, beta, out.Row(0), out.stride);
  if (status == dnnl_success) return;
  for (int64_t row = 0; row < out.rows; ++row) std::fill_n(out.Row(row), out.cols, NAN);
}

}  // namespace

void MultiplyTransposed(const Matrix& x, const Matrix& w, bool accumulate, const Matrix& out) {
  Sgemm(x, 'T', w, accumulate ? 1 : 0, out);
}

void MultiplyAdd(const Matrix& x, const Matrix& y, const Matrix& out) { Sgemm(x, 'N', y, 1, out); }

}  // namespace kvlab::cpu
