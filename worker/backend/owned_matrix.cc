#include "worker/backend/owned_matrix.h"

#include <algorithm>

#include "worker/quant/half.h"

namespace kvlab {

std::vector<float> DownloadFloats(Backend& backend, const Matrix& x) {
  if (x.type == Type::kF32) return DownloadAll(backend, x.Row(0), x.rows * x.cols);
  const std::vector<uint16_t> halves = DownloadAll(backend, x.Row<uint16_t>(0), x.rows * x.cols);
  std::vector<float> values(halves.size());
  std::transform(halves.begin(), halves.end(), values.begin(), Bf16ToFloat);
  return values;
}

void UploadFloats(Backend& backend, const std::vector<float>& values, const Matrix& x) {
  if (x.type == Type::kF32) return UploadAll(backend, values, x.Row(0));
  std::vector<uint16_t> halves(values.size());
  std::transform(values.begin(), values.end(), halves.begin(), FloatToBf16);
  UploadAll(backend, halves, x.Row<uint16_t>(0));
}

}  // namespace kvlab
