#pragma once

#include "engine/cache/attention_shape.h"
#include "engine/cache/head_code.h"

namespace kvlab {

// Simulates the trellis grid by packing vectors, as a packed cache does, and unpacking them again.
// It works on `heads` KV heads at a time, and on up to `tokens` consecutive tokens.
class TransformCoder {
 public:
  TransformCoder(Arena& arena, const Codec& codec, int64_t tokens, int heads, int dim);

  // Selects the heads from `head` on for RoundTrip(). Call it for head 0 first, because that call
  // divides the layer's bits among all its heads.
  void BeginHead(Backend& backend, const FittedCodec& fitted, int head);
  // Returns the bits per value, as a mean over the layer's KV heads.
  double Bits() const;

  // Quantizes `x`, [tokens, heads, dim], and writes it dequantized to `out`, which may be `x`.
  // `position` is that of its first token.
  void RoundTrip(Backend& backend, int64_t position, const Heads& x, const Heads& out) const;

 private:
  Codec codec_;
  int heads_;
  int dim_;
  int64_t tiles_;
  std::vector<HeadLayout> layouts_;
  PackedPages pages_;
  Arena tables_;
  uint32_t* page_;  // The only page. It has room for the most bits that the heads can have.
};

}  // namespace kvlab
