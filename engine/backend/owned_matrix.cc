#include "engine/backend/owned_matrix.h"

#include <algorithm>

#include "engine/quant/half.h"

namespace kvlab {

std::vector<float> DownloadFloats(Backend& backend, const Matrix& x) {
  std::vector<float> values(x.rows * x.cols);
  DownloadFloats(backend, x, values);
  return values;
}

void DownloadFloats(Backend& backend, const Matrix& x, std::span<float> values) {
  if (x.type == Type::kF32) return backend.Download(x.data, x.bytes(), values.data());
  const std::vector<uint16_t> halves = DownloadAll(backend, x.Row<uint16_t>(0), x.rows * x.cols);
  std::ranges::transform(halves, values.begin(), Bf16ToFloat);
}

void UploadFloats(Backend& backend, const std::vector<float>& values, const Matrix& x) {
  if (x.type == Type::kF32) return UploadAll(backend, values, x.Row(0));
  std::vector<uint16_t> halves(values.size());
  std::transform(values.begin(), values.end(), halves.begin(), FloatToBf16);
  UploadAll(backend, halves, x.Row<uint16_t>(0));
}

}  // namespace kvlab
