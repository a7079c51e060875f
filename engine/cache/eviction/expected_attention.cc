#include <complex>

#include "engine/cache/eviction/token_scorer.h"

namespace kvlab {
namespace {

constexpr int kFuturePositions = 512;

using Rotation = std::vector<std::complex<double>>;  // One RoPE factor for each pair of channels.

// Averages the RoPE rotation over the kFuturePositions positions that follow the context.
Rotation MeanRotation(const Projections& projections, int64_t context) {
  Rotation rotation;
  for (const float frequency : projections.rope_frequencies) {
    std::complex<double> sum = 0;
    for (int64_t position = context; position < context + kFuturePositions; ++position) {
      sum += std::polar<double>(projections.rope_gain, static_cast<float>(position) * frequency);
    }
    rotation.push_back(sum / double{kFuturePositions});
  }
  return rotation;
}

void Rotate(const Rotation& rotation, double* x, int64_t stride) {
  const int64_t pairs = std::ssize(rotation);
  for (int64_t i = 0; i < pairs; ++i) {
    const std::complex pair = rotation[i] * std::complex(x[i * stride], x[(i + pairs) * stride]);
    x[i * stride] = pair.real();
    x[(i + pairs) * stride] = pair.imag();
  }
}

// If a query q is Gaussian, then for a key k, log E[exp(q.k / sqrt(dim))] = k.(A k + b). Here A is
// q's covariance divided by 2 * dim, and b is q's mean divided by sqrt(dim), both after `rotation`.
// Returns the rows of A followed by b, given one head's `moments` of `count` queries.
std::vector<float> ExpectedScoreForm(const std::vector<float>& moments, double count, int64_t dim,
                                     const Rotation& rotation) {
  const float* sums = &moments[dim * dim];
  const auto size = static_cast<double>(dim);
  std::vector<double> form((dim + 1) * dim);
  for (int64_t i = 0; i < dim; ++i) {
    for (int64_t j = 0; j < dim; ++j) {
      form[i * dim + j] = (moments[i * dim + j] - sums[i] / count * sums[j]) / count / (2 * size);
    }
    form[dim * dim + i] = sums[i] / count / std::sqrt(size);
  }
  for (int64_t row = 0; row <= dim; ++row) Rotate(rotation, &form[row * dim], 1);
  for (int64_t col = 0; col < dim; ++col) Rotate(rotation, &form[col], dim);
  return {form.begin(), form.end()};
}

// Fills `moments`, [heads * (dim + 1), dim], from the queries q of the context's tokens after the
// sinks, taken before RoPE. Each head has `dim` rows with the sum of q q^T, and then one row with
// the sum of q. `ones` is scratch, [tile, 1].
void SumQueryMoments(const EvictionInput& input, const Matrix& ones, const Matrix& moments) {
  Backend& backend = input.backend();
  const Heads sums = AsStackedHeads(moments, input.shape().heads);
  UploadFloats(backend, std::vector(ones.rows, 1.0F), ones);
  backend.Zero(moments.data, moments.bytes());
  for (const TokenRange& tile : Tiles({input.eviction.sinks, input.context}, ones.rows)) {
    const Heads queries = input.projections.query(tile, /*after_rope=*/false);
    backend.AddOuterProducts(queries, queries, sums.Tokens(0, sums.dim));
    backend.AddOuterProducts({ones.data, ones.type, tile.size(), sums.heads, 1, 1, 0}, queries,
                             sums.Tokens(sums.dim, 1));
    input.cache.device().keep_alive();
  }
}

}  // namespace

// Expected Attention models future queries as a Gaussian fitted to the context's queries. A token's
// score is the attention that it can expect from them, times the norm of its value vector.
Scorer ExpectedAttentionScorer(Arena& arena, const AttentionShape& shape) {
  const int dim = shape.head_dim;
  const int group = shape.heads / shape.kv_heads;
  const Matrix ones = arena.TakeMatrix(shape.type, shape.tile, 1);
  const Matrix moments = arena.TakeMatrix(Type::kF32, shape.heads * (dim + 1), dim);
  const Matrix form = arena.TakeMatrix(Type::kF32, dim + 1, dim);
  const Matrix products =
      arena.TakeMatrix(Type::kF32, std::min(shape.head_tile(), shape.length), dim);
  return [=](const EvictionInput& input, int head) {
    Backend& backend = input.backend();
    const int64_t sinks = input.eviction.sinks;
    const int64_t end = input.context;
    Scores scores(end);
    if (sinks >= end) return scores;
    if (head == 0) SumQueryMoments(input, ones, moments);
    const Rotation rotation = MeanRotation(input.projections, end);
    const Scores norms = input.Norms(Side::kValues, head);
    for (int query = head * group; query < (head + 1) * group; ++query) {
      const std::vector<float> own =
          DownloadFloats(backend, moments.Rows(query * form.rows, form.rows));
      UploadAll(backend, ExpectedScoreForm(own, static_cast<double>(end - sinks), dim, rotation),
                form.Row(0));
      Scores weights = input.Dots(Side::kKeys, head, [&](const Matrix& keys) {
        const Matrix partner = products.Rows(0, keys.rows);
        backend.MatMul(keys, form.Rows(0, dim), false, partner);
        backend.AddBias(form.Row(dim), partner);
        return partner;
      });
      const double largest = *std::max_element(weights.begin() + sinks, weights.end());
      double sum = 0;
      for (int64_t t = sinks; t < end; ++t) sum += weights[t] = std::exp(weights[t] - largest);
      for (int64_t t = sinks; t < end; ++t) scores[t] += weights[t] / sum * norms[t];
      input.cache.device().keep_alive();
    }
    return scores;
  };
}

}  // namespace kvlab
