#pragma once

#include "engine/backend/attention.h"
#include "engine/quant/packed_format.h"

namespace kvlab {

// The arguments of Backend::EncodeTokens() and Backend::DecodeTokens().
struct PackingCall {
  KVLAB_HD TokenRange tokens() const { return {first, first + vectors.tokens}; }

  PackedPages pages;
  int64_t first = 0;  // The index in `pages` of the first token of `vectors`.
  Heads vectors;      // [tokens, pages.heads, pages.dim], of either type. Keys are after RoPE.
};

// The arguments of Backend::AttendPacked(), which computes one token's attention straight from
// packed keys and values. On entry, `out` and `log_sum` hold the attention over tokens outside
// `tokens`, and the call merges its result into them.
struct PackedAttentionCall {
  Heads queries;     // [1, heads, dim]
  PackedPages keys;  // They must not have been quantized before RoPE.
  PackedPages values;
  TokenRange tokens;
  float* out = nullptr;      // [heads, dim]
  float* log_sum = nullptr;  // [heads], as in AttentionCall.
};

// Merges attention over two separate sets of tokens. The output over both sets is `first` times the
// first set's output plus `second` times the second set's. Each log sum is the log of a softmax's
// denominator, and is -infinity for a set with no tokens.
struct MergeWeights {
  KVLAB_HD MergeWeights(float first_log_sum, float second_log_sum) {
    if (first_log_sum == -INFINITY && second_log_sum == -INFINITY) return;
    const float max = first_log_sum > second_log_sum ? first_log_sum : second_log_sum;
    first = expf(first_log_sum - max);
    second = expf(second_log_sum - max);
    const float sum = first + second;
    first /= sum;
    second /= sum;
    log_sum = max + logf(sum);
  }

  float first = 0;
  float second = 0;
  float log_sum = -INFINITY;
};

// These read and write an element of a view whose type is known only at run time.
KVLAB_HD inline float LoadElement(const Heads& x, int64_t token, int head, int i) {
  return x.type == Type::kF32 ? x.Vector(token, head)[i]
                              : Bf16ToFloat(x.Vector<uint16_t>(token, head)[i]);
}

KVLAB_HD inline void StoreElement(const Heads& x, int64_t token, int head, int i, float value) {
  if (x.type == Type::kF32) {
    x.Vector(token, head)[i] = value;
  } else {
    x.Vector<uint16_t>(token, head)[i] = FloatToBf16(value);
  }
}

}  // namespace kvlab
