#pragma once

#include <span>

#include "engine/backend/backend.h"

namespace kvlab {

// A matrix that owns its memory. Its elements have the backend's type, fp32 or bf16.
class OwnedMatrix {
 public:
  OwnedMatrix(Backend& backend, int64_t rows, int64_t cols, Place place = Place::kDevice)
      : buffer_(backend.Allocate(rows * cols * SizeOf(backend.traits().type), place)),
        view_{buffer_.get(), backend.traits().type, rows, cols, cols} {}

  const Matrix& view() const { return view_; }

 private:
  Buffer buffer_;
  Matrix view_;
};

// These copy between host floats and `x`, converting the type. `x` must have no gaps between its
// rows.
std::vector<float> DownloadFloats(Backend& backend, const Matrix& x);
void DownloadFloats(Backend& backend, const Matrix& x, std::span<float> values);
void UploadFloats(Backend& backend, const std::vector<float>& values, const Matrix& x);

}  // namespace kvlab
