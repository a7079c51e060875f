#pragma once

#include "engine/pass/weight_list.h"

namespace kvlab {

// The projections of latent attention. The model defines each head's key and value as projections
// of the latent. Here those projections are applied to the head's query and output instead, which
// is equivalent. So every head attends over the cached vectors themselves.
class LatentHeads {
 public:
  struct Scratch {
    Scratch() = default;
    Scratch(Arena& arena, const AttentionShape& shape, const LatentSpec& spec);

    Matrix narrow;   // [tile, query_rank]
    Matrix queries;  // [tile, heads * (plain_dim + rope_dim)]
    Matrix values;   // [tile, heads * value_dim]
  };

  LatentHeads(WeightList& weights, const AttentionSpec& spec);

  // Call this once the weights are loaded, before any method below that takes a backend.
  void Begin(Backend& backend, const Scratch& scratch);

  // Splits `projected`, the [tokens, rank + rope_dim] output of kv_a_proj_with_mqa, in two. The
  // first result is the part of the keys that RoPE rotates, copied to `room` and not yet rotated.
  // The second is the latents, which are normalized in place in `projected`.
  std::pair<Heads, Heads> Split(Backend& backend, const Matrix& projected,
                                const Matrix& room) const;
  // Writes the queries of the tokens `normed` to the contiguous `out`, [tokens, heads * head_dim].
  // A query's first channels are those that multiply the RoPE key, and RoPE is not yet applied to
  // them. Its other channels multiply the latent.
  void ProjectQueries(Backend& backend, const Matrix& normed, const Matrix& out) const;
  // Turns attention's output, [tokens, heads, head_dim], into the input of the output projection.
  Matrix Expand(Backend& backend, const Heads& attended) const;

  // Counts the operations of ProjectQueries() and Expand().
  double Flops(int64_t tokens) const {
    return narrow_.Flops(tokens) + query_.Flops(tokens) + expansion_.Flops(tokens);
  }
  // Returns the weights that make one head's value from a latent, [value_dim, rank].
  Matrix ValueWeight(int head) const {
    return expansion_.weight.Rows(FirstRow(head) + latent_.plain_dim, latent_.value_dim);
  }

 private:
  int64_t FirstRow(int head) const {
    return int64_t{head} * (latent_.plain_dim + latent_.value_dim);
  }
  // Copies rows of `rope_dim` channels, and puts them in the order that Backend::Rope() pairs up.
  void CopyForRope(Backend& backend, const Matrix& from, const Matrix& to) const;

  const AttentionSpec& spec_;
  LatentSpec latent_;
  Linear narrow_;  // It is empty if the queries are projected directly.
  const float* narrow_norm_ = nullptr;
  Linear query_;
  const float* latent_norm_;
  // Projects a latent to each head's key and value. A head's output is the key's channels that RoPE
  // does not rotate, followed by the value.
  Linear expansion_;
  Matrix transposed_;  // The transpose of expansion_.weight.
  bool has_transposed_ = false;
  Scratch scratch_;
};

}  // namespace kvlab
