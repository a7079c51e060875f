#include "engine/fit/moments.h"

#include "common/experiment/checks.h"
#include "engine/fit/attention_weights.h"
#include "engine/fit/threads.h"

namespace kvlab {
namespace {

constexpr int64_t kQueryStep = 4;  // Only every fourth query is used in the statistics.
// The assumed typical distance, in tokens, from a query to a key. k-means clusters the keys before
// RoPE, so its error metric is averaged over RoPE's rotations at the positions from 0 to this
// distance.
constexpr int64_t kUsualDistance = 2048;

// One KV head's vectors and attention over all passages. In `vectors`, `weights` and `metrics`,
// index 0 is for keys and 1 for values.
struct SeenHead {
  struct Readers {
    std::array<Eigen::VectorXf, 2> weights;  // [tokens]
    std::array<FloatRows, 2> metrics;
  };

  SeenHead(int64_t tokens, int key_dim, int value_dim)
      : query_square(FloatRows::Zero(key_dim, key_dim)) {
    vectors = {FloatRows::Zero(tokens, key_dim), FloatRows::Zero(tokens, value_dim)};
    rotated_keys = vectors[0];
    const Eigen::VectorXf none = Eigen::VectorXf::Zero(tokens);
    readers.fill({{none, none}, {query_square, FloatRows::Zero(value_dim, value_dim)}});
  }

  std::array<FloatRows, 2> vectors;  // [tokens, dim]. The keys are before RoPE.
  FloatRows rotated_keys;
  FloatRows query_square;  // The sum of q q' after RoPE.
  // WeighAttention()'s two sets of weights, each summed over the query heads that read this KV
  // head. readers[0] counts all tokens. readers[1] leaves out a passage's first token and the
  // tokens just before each query.
  std::array<Readers, 2> readers;
};

FloatRows DownloadRows(Backend& backend, const Matrix& x) {
  FloatRows rows(x.rows, x.cols);
  DownloadFloats(backend, x, std::span(rows.data(), rows.size()));
  return rows;
}

// Undoes RoPE on rows whose positions start at `first`, and are `step` apart.
FloatRows Unrotated(FloatRows x, std::span<const float> frequencies, int64_t first, int64_t step) {
  const int64_t pairs = std::ssize(frequencies);
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t i = 0; i < pairs; ++i) {
      const float angle = static_cast<float>(first + row * step) * frequencies[i];
      const float a = std::exchange(
          x(row, i), x(row, i) * std::cos(angle) + x(row, i + pairs) * std::sin(angle));
      x(row, i + pairs) = x(row, i + pairs) * std::cos(angle) - a * std::sin(angle);
    }
  }
  return x;
}

// Returns a row for each of `positions`, with each head's query followed by its gate, if any.
FloatRows SampledQueries(const LayerView& layer, const std::vector<int64_t>& positions) {
  FloatRows sampled;
  for (const TokenRange& tile : Tiles({0, layer.cache.size()}, layer.shape().tile)) {
    const Heads queries = layer.projections.query(tile, /*after_rope=*/true);
    const int64_t width = queries.token_stride;
    const FloatRows rows =
        DownloadRows(layer.backend(), {queries.data, queries.type, queries.tokens, width, width});
    if (tile.begin == 0) sampled.resize(std::ssize(positions), width);
    for (int64_t i = 0; i < sampled.rows(); ++i) {
      if (positions[i] >= tile.begin && positions[i] < tile.end)
        sampled.row(i) = rows.row(positions[i] - tile.begin);
    }
  }
  return sampled;
}

Eigen::MatrixXd WeightedSquare(const FloatRows& x, const Eigen::VectorXf& weights) {
  const FloatRows scaled = (weights / weights.sum()).cwiseSqrt().asDiagonal() * x;
  return FloatRows(scaled.transpose() * scaled).cast<double>();
}

// Returns the matrix whose eigenvectors the OSCAR method uses as a basis. For keys it is the sum of
// q q' over the queries. For values it is the mean of v v' over the tokens, each weighted by the
// sum of its key's squared logits.
HeadMoments OscarMoments(const SeenHead& head, Side side) {
  if (side == Side::kKeys)
    return {.covariance = Flatten(Eigen::MatrixXd(head.query_square.cast<double>()))};
  const FloatRows& keys = head.rotated_keys;
  const Eigen::VectorXf weights = (keys * head.query_square).cwiseProduct(keys).rowwise().sum();
  return {.covariance = Flatten(WeightedSquare(head.vectors[1], weights.cwiseMax(1e-20F)))};
}

HeadMoments TransformMoments(const SeenHead& head, size_t side, const MomentsKind& kind,
                             std::span<const float> frequencies) {
  const SeenHead::Readers& readers = head.readers[kind.distant ? 1 : 0];
  const Eigen::MatrixXd metric = readers.metrics[side].cast<double>();
  const FloatRows near_metric =
      MeanOverRope(metric / (metric.trace() + 1e-30), frequencies, kUsualDistance).cast<float>();
  // Each token is weighted by the attention that it gets, and a few tokens get most of it. Using
  // the square roots of the weights keeps those few from dominating the means and the covariance.
  const Eigen::VectorXf weights = readers.weights[side].cwiseMax(1e-20F);
  FloatRows rest = head.vectors[side];
  const FloatRows means = SubtractMeans(rest, weights.cwiseSqrt(), near_metric, kind.means);
  const Eigen::MatrixXd covariance = WeightedSquare(rest, weights.cwiseSqrt());
  // The square roots above also changed the covariance's size. This factor undoes that, so that the
  // layer's bits are still shared among its heads by their real weights.
  const double importance = WeightedSquare(rest, weights).cwiseProduct(metric).sum() /
                            (covariance.cwiseProduct(metric).sum() + 1e-300);
  return {Flatten(means), Flatten(FloatRows(means * near_metric)), Flatten(covariance),
          Flatten(Eigen::MatrixXd(metric * importance))};
}

}  // namespace

struct MomentsGatherer::Layer {
  std::vector<SeenHead> heads;
  std::vector<float> frequencies;
  std::vector<FloatRows> output_grams;  // W'W for each query head's output projection W.
  bool shared = false;
};

MomentsKind MomentsKind::Of(const CodecUse& use) {
  if (!use.codec.packed()) return {.oscar = true};
  return {.distant = use.distant, .means = use.codec.means};
}

std::set<MomentsKind> MomentsNeeded(const Experiment& experiment, const ModelConfig& config) {
  std::set<MomentsKind> kinds;
  for (const int layer : CacheLayers(config)) {
    for (const CodecUse& use : FittedUses(experiment, layer)) {
      if (NeedsMoments(use.codec)) kinds.insert(MomentsKind::Of(use));
    }
  }
  return kinds;
}

MomentsGatherer::MomentsGatherer(std::set<MomentsKind> kinds, int64_t tokens, Moments& moments)
    : kinds_(std::move(kinds)), tokens_(tokens), moments_(moments) {}

MomentsGatherer::~MomentsGatherer() = default;

void MomentsGatherer::Add(const LayerView& layer) {
  Backend& backend = layer.backend();
  const AttentionShape& shape = layer.shape();
  const int dim = shape.head_dim;
  const int key_dim = shape.width(Side::kKeys);
  const int value_dim = shape.width(Side::kValues);
  const std::span<const float> frequencies = layer.projections.rope_frequencies;
  const bool gated = layer.config.attention(layer.index()).gate;
  std::erase_if(layers_, [&](const auto& entry) {
    const bool done = entry.first != layer.index() && !entry.second->shared;
    if (done) Complete(entry.first, *entry.second);
    return done;
  });
  std::unique_ptr<Layer>& seen = layers_[layer.index()];
  if (!seen) {
    seen = std::make_unique<Layer>(
        Layer{std::vector(shape.kv_heads, SeenHead(tokens_, key_dim, value_dim)),
              {frequencies.begin(), frequencies.end()},
              std::vector<FloatRows>(shape.heads),
              layer.config.attention(layer.index()).shares_kv});
  }
  const FloatRows output =
      layer.sequence.row == 0 ? DownloadRows(backend, layer.output_weight) : FloatRows();
  std::vector<FloatRows> expansions;  // For each head, the weights that turn a latent into a value.
  for (int head = 0; shape.latent && output.size() > 0 && head < shape.heads; ++head)
    expansions.push_back(DownloadRows(backend, layer.latent->ValueWeight(head)));
  std::vector<int64_t> positions;
  for (int64_t at = kQueryStep - 1; at < layer.cache.size(); at += kQueryStep)
    positions.push_back(at);
  const FloatRows queries = SampledQueries(layer, positions);
  std::vector<std::array<FloatRows, 2>> cached(shape.kv_heads);
  for (int head = 0; head < shape.kv_heads; ++head) {
    for (size_t side = 0; side < 2; ++side)
      cached[head][side] = DownloadRows(backend, layer.cache.parts()[side].vectors.Head(head));
  }
  FloatRows joined;  // In latent attention, the full key is the RoPE key followed by the latent.
  if (shape.latent) {
    joined.resize(layer.cache.size(), dim);
    joined << cached[0][0], cached[0][1];
  }
  std::vector<float> sinks(shape.heads, -INFINITY);
  if (layer.projections.sinks != nullptr)
    sinks = DownloadAll(backend, layer.projections.sinks, shape.heads);

  const int group = shape.heads / shape.kv_heads;
  const auto queries_of = [&](int64_t head) {
    return queries.middleCols(head * dim * (gated ? 2 : 1), dim);
  };
  std::vector<std::array<AttentionWeights, 2>> weights(shape.heads);
  RunOnThreads(shape.heads, [&](int64_t head) {
    FloatRows& gram = seen->output_grams[head];
    if (const int64_t width = output.cols() / shape.heads; width > 0) {
      gram = output.middleCols(head * width, width).transpose() *
             output.middleCols(head * width, width);
      if (shape.latent) gram = expansions[head].transpose() * FloatRows(gram * expansions[head]);
    }
    FloatRows gates = FloatRows::Ones(queries.rows(), value_dim);
    if (gated) gates = queries.middleCols((2 * head + 1) * dim, dim).array().logistic();
    const auto& [keys, values] = cached[head / group];
    weights[head] = WeighAttention({shape.latent ? joined : keys, values, positions,
                                    queries_of(head), gates, gram, shape.window, sinks[head]});
    if (!shape.latent) return;
    for (AttentionWeights& one : weights[head])
      CountValuesAsKeys(queries_of(head).rightCols(value_dim), one);
  });
  const int64_t row = layer.sequence.row;
  const int64_t length = layer.cache.size();
  RunOnThreads(shape.kv_heads, [&](int64_t kv_head) {
    SeenHead& own = seen->heads[kv_head];
    own.rotated_keys.middleRows(row, length) = cached[kv_head][0];
    own.vectors[0].middleRows(row, length) = Unrotated(cached[kv_head][0], frequencies, 0, 1);
    own.vectors[1].middleRows(row, length) = cached[kv_head][1];
    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      const FloatRows rotated = queries_of(head).leftCols(key_dim);
      own.query_square += rotated.transpose() * rotated;
      const FloatRows unrotated = Unrotated(rotated, frequencies, kQueryStep - 1, kQueryStep);
      for (size_t i = 0; i < own.readers.size(); ++i) {
        const AttentionWeights& more = weights[head][i];
        for (size_t side = 0; side < 2; ++side)
          own.readers[i].weights[side].segment(row, length) += more.of_tokens[side];
        own.readers[i].metrics[0] +=
            unrotated.transpose() * more.of_queries.asDiagonal() * unrotated;
        own.readers[i].metrics[1] += more.value_metric;
      }
    }
  });
  layer.device().keep_alive();
}

void MomentsGatherer::Complete(int index, const Layer& layer) {
  for (const MomentsKind& kind : kinds_) {
    const int64_t heads = std::ssize(layer.heads);
    std::array<std::vector<HeadMoments>, 2> sides;
    sides.fill(std::vector<HeadMoments>(heads));
    RunOnThreads(2 * heads, [&](int64_t task) {
      const SeenHead& head = layer.heads[task / 2];
      const size_t side = task % 2;
      sides[side][task / 2] =
          kind.oscar
              ? OscarMoments(head, static_cast<Side>(side))
              : TransformMoments(
                    head, side, kind,
                    std::span(layer.frequencies).first(side == 0 ? layer.frequencies.size() : 0));
    });
    moments_[{kind, index, Side::kKeys}] = std::move(sides[0]);
    moments_[{kind, index, Side::kValues}] = std::move(sides[1]);
  }
}

void MomentsGatherer::Finish() {
  for (const auto& [index, layer] : std::exchange(layers_, {})) Complete(index, *layer);
}

}  // namespace kvlab
