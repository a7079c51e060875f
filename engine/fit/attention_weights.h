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
  float sink = -INFINITY;  // The model's sink logit.
};

// How much an error in a key or a value matters to the layer's output. Arrays of two are in the
// order of Side.
struct AttentionWeights {
  std::array<Eigen::VectorXf, 2> of_tokens;  // [tokens]
  Eigen::VectorXf of_queries;  // [positions]: how much an error in its scores matters.
  FloatRows value_metric;      // HeadMoments::metric for the values.
};

// Returns the weights over all pairs of a query and a token, and then over those in which the token
// is distant: neither the first nor one of the latest 16.
//
// If a query gives a token the probability p, an error e in the value changes the output by p W e.
// An error e in the key changes it by p (q.e) W (v - o), where o is the attention's output.
std::array<AttentionWeights, 2> WeighAttention(const HeadAttention& head);

}  // namespace kvlab
