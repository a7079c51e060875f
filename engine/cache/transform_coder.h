#pragma once

#include "engine/cache/attention_shape.h"
#include "engine/cache/head_code.h"

namespace kvlab {

// Quantizes by subtracting the nearest of a few fitted means, applying a fitted transform, and
// trellis-coding the result into a row of bytes. It works on one KV head at a time, and on up to
// `rows` fp32 vectors of consecutive tokens. Keys are given and returned after RoPE.
class TransformCoder {
 public:
  TransformCoder(Arena& arena, const Codec& codec, int64_t rows, int dim);

  // Selects the head that the calls below work on. Call it for head 0 first, since that call shares
  // out the bits of all the layer's heads.
  void BeginHead(Backend& backend, const FittedCodec& fitted, int head);
  int row_bytes() const { return format_.row_bytes; }
  // Returns the bits per value, as a mean over the layer's KV heads.
  double Bits() const;

  // `bytes` is [x.rows, row_bytes()] on the device. `position` is that of the first token.
  void Encode(Backend& backend, const Matrix& x, int64_t position, uint8_t* bytes) const;
  void Decode(Backend& backend, uint8_t* bytes, int64_t position, const Matrix& x) const;
  void RoundTrip(Backend& backend, int64_t position, const Matrix& x) const {
    Encode(backend, x, position, bytes_);
    Decode(backend, bytes_, position, x);
  }

 private:
  void ChooseMeans(Backend& backend, const Matrix& x, int64_t position) const;
  // Writes to `out` the mean that was subtracted from each vector. For keys, it is after RoPE.
  void WriteMeans(Backend& backend, int64_t position, const Matrix& out) const;

  Codec codec_;
  std::vector<HeadCode> codes_;
  RowFormat format_;
  int pairs_ = 0;  // The pairs of channels that RoPE rotates.

  PackedColumn* columns_;
  float* scales_;
  float* frequencies_;  // [2, pairs_]: those of RoPE, and then those that undo it.
  Matrix forth_;
  Matrix back_;
  Matrix means_;     // [means, dim]
  Matrix choosers_;  // [means, dim]
  float* offsets_;   // [means]

  // The rest is scratch for one call. `rows` is the most tokens that a call may code.
  Matrix vectors_;      // [rows, dim]
  Matrix coordinates_;  // [rows, dim]
  Matrix closeness_;    // [rows, means]
  int32_t* chosen_;     // [rows]
  float* unused_;       // [rows]: the weights that Backend::Route() also writes.
  uint8_t* scratch_;    // [rows, dim]
  uint8_t* bytes_;      // It has room for the longest row that a head can have.
};

}  // namespace kvlab
