#pragma once

#include <array>

#include "engine/backend/attention.h"
#include "engine/fit/head_algebra.h"

namespace kvlab {

// One query head's attention over one passage, on the host.
struct HeadAttention {
  const FloatRows& keys;               // [tokens, dim], after RoPE.
  const FloatRows& values;             // [tokens, dim]
  std::span<const int64_t> positions;  // The positions of a sample of the queries, ascending.
  FloatRows queries;                   // [positions, dim], after RoPE.
  FloatRows gates;                     // [positions, dim]: what the head's output is multiplied by.
  const FloatRows& output_gram;        // W'W, where W is the head's part of the output projection.
  int64_t sliding = 0;
  float sink = -INFINITY;  // A learned logit that some models add to the softmax.
};

// How much an error in a key or a value matters to the layer's output. Arrays of two hold the keys'
// entry and then the values'.
struct AttentionWeights {
  std::array<Eigen::VectorXf, 2> of_tokens;  // [tokens]
  Eigen::VectorXf of_queries;  // [positions]: how much each query's logit errors matter.
  FloatRows value_metric;      // [dim, dim]: an error e in a value costs e' * this * e.
};

// Returns two sets of weights. The first sums over all pairs of a query and a token. The second
// leaves out the passage's first token, and the 16 most recent tokens that each query sees.
//
// Let q be a query times the attention scale, o its attention output, and W the output projection.
// Let p be the attention that q gives to a token whose value vector is v. An error e in v changes
// the layer's output by p W e. A small error e in the token's key changes it by about p (q.e) W (v
// - o).
std::array<AttentionWeights, 2> WeighAttention(const HeadAttention& head);

// In latent attention, each value is also a part of its key, so an error in a value changes the
// attention logits too. This adds the cost of that change to the values' weights. `queries` is
// [positions, dim], and has only the channels of each query that multiply the values.
void CountValuesAsKeys(const FloatRows& queries, AttentionWeights& weights);

}  // namespace kvlab
