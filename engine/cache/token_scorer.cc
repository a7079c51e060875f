#include "engine/cache/token_scorer.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>

namespace kvlab {
namespace {

// Above any method's score, with room to tell positions apart.
constexpr double kSure = 1e15;
constexpr double kLeastLength = 1e-12;
constexpr int kFuturePositions = 512;

bool Attends(EvictMethod method) {
  return method == EvictMethod::kTova || method == EvictMethod::kSnapkv ||
         method == EvictMethod::kPyramidkv;
}

// For each pair of directions, RoPE's mean over the positions that follow the context.
std::vector<std::complex<double>> MeanTurns(const AttentionLayer& layer, int64_t context) {
  std::vector<std::complex<double>> turns;
  for (const float frequency : layer.frequencies()) {
    std::complex<double> sum = 0;
    for (int64_t position = context; position < context + kFuturePositions; ++position) {
      sum += std::polar<double>(layer.spec().rope.gain, static_cast<float>(position) * frequency);
    }
    turns.push_back(sum / double{kFuturePositions});
  }
  return turns;
}

void Turn(const std::vector<std::complex<double>>& turns, double* x, int64_t stride) {
  const int64_t pairs = std::ssize(turns);
  for (int64_t i = 0; i < pairs; ++i) {
    const std::complex turned = turns[i] * std::complex(x[i * stride], x[(i + pairs) * stride]);
    x[i * stride] = turned.real();
    x[(i + pairs) * stride] = turned.imag();
  }
}

// For Gaussian queries, log E exp(q k / sqrt(d)) is k (A k + b). Returns the rows of A, then b.
std::vector<float> ExpectedScoreForm(const std::vector<float>& moments, int64_t dim,
                                     const std::vector<std::complex<double>>& turns) {
  const float* sums = &moments[dim * (dim + 1)];
  const double count = sums[dim];
  const auto size = static_cast<double>(dim);
  std::vector<double> form((dim + 1) * dim);
  for (int64_t i = 0; i < dim; ++i) {
    for (int64_t j = 0; j < dim; ++j) {
      form[i * dim + j] =
          (moments[i * (dim + 1) + j] - sums[i] / count * sums[j]) / count / (2 * size);
    }
    form[dim * dim + i] = sums[i] / count / std::sqrt(size);
  }
  for (int64_t row = 0; row <= dim; ++row) Turn(turns, &form[row * dim], 1);
  for (int64_t col = 0; col < dim; ++col) Turn(turns, &form[col], dim);
  return {form.begin(), form.end()};
}

// Marks the `count` best of `scores` with infinity. Among equals, the first wins.
void MarkBest(std::span<double> scores, int64_t count) {
  std::vector<int32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::nth_element(order, order.begin() + count, {},
                           [&](int32_t i) { return std::pair(-scores[i], i); });
  for (int64_t place = 0; place < count; ++place) scores[order[place]] = INFINITY;
}

}  // namespace

TokenScorer::TokenScorer(Arena& arena, const AttentionShape& shape, const Eviction& eviction)
    : eviction_(eviction),
      shape_(shape),
      rows_(arena.TakeMatrix(Type::kF32, shape.tile, shape.head_dim)),
      products_(arena.TakeMatrix(Type::kF32, shape.tile, shape.head_dim)),
      columns_(arena.TakeMatrix(Type::kF32, shape.head_dim + 1, shape.tile)),
      form_(arena.TakeMatrix(Type::kF32, shape.head_dim + 1, shape.head_dim)),
      moments_(arena.TakeMatrix(
          Type::kF32,
          eviction.method == EvictMethod::kExpectedAttention ? shape.heads * form_.rows : 0,
          form_.rows)),
      dots_(arena.Take<float>(shape.length)),
      received_(arena.Take<double>(Attends(eviction.method) ? shape.kv_heads * shape.length : 0)) {}

void TokenScorer::ForEachTile(Side side, int head, const TileStep& step) const {
  const std::optional<RecentCopy>& recent = layer_->window(side);
  const int64_t edge = recent ? recent->window.First(context_ - 1) : context_;
  const auto read = [&](const Heads& copy, const TokenRange& tokens) {
    for (const TokenRange& tile : Tiles(tokens, shape_.tile)) {
      const Matrix rows = rows_.Rows(0, tile.size());
      backend_->Convert(AsHeads(copy.Head(head).Rows(tile.begin, tile.size())), 1, AsHeads(rows));
      step(tile, rows);
    }
  };
  read(layer_->cache().side(side), {0, edge});
  if (recent) read(recent->copy, {edge, context_});
}

TokenScorer::Scores TokenScorer::Dots(Side side, int head,
                                      const std::function<Matrix(const Matrix&)>& partner) const {
  ForEachTile(side, head, [&](const TokenRange& tile, const Matrix& rows) {
    backend_->RowDots(rows, partner(rows), dots_ + tile.begin);
  });
  const std::vector<float> dots = DownloadAll(*backend_, dots_, context_);
  return {dots.begin(), dots.end()};
}

TokenScorer::Scores TokenScorer::Lengths(Side side, int head) const {
  Scores lengths = Dots(side, head, std::identity());
  for (double& length : lengths) length = std::sqrt(length);
  return lengths;
}

TokenScorer::Scores TokenScorer::Unlikeness(int head) const {
  std::vector<float> shrinks;
  for (const double length : Lengths(Side::kKeys, head))
    shrinks.push_back(static_cast<float>(1 / std::max(length, kLeastLength)));
  UploadAll(*backend_, shrinks, dots_);
  const Matrix anchor = form_.Rows(0, 1);  // The sum of the unit keys.
  ForEachTile(Side::kKeys, head, [&](const TokenRange& tile, const Matrix& rows) {
    const Matrix columns = columns_.Rows(0, rows.cols).Cols(0, rows.rows);
    Transpose(*backend_, rows, columns);
    backend_->MatMul({dots_ + tile.begin, Type::kF32, 1, rows.rows, rows.rows}, columns,
                     tile.begin > 0, anchor);
  });
  const std::vector<float> sum = DownloadFloats(*backend_, anchor);
  const double length = std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0));
  Scores scores = Dots(Side::kKeys, head, [&](const Matrix& rows) {
    return Matrix{anchor.data, Type::kF32, rows.rows, rows.cols, /*stride=*/0};
  });
  for (int64_t t = 0; t < context_; ++t) scores[t] *= -shrinks[t] / std::max(length, kLeastLength);
  return scores;
}

TokenScorer::Scores TokenScorer::Received(int64_t queries) const {
  const Heads& keys = layer_->cache().keys;
  const RecentCopy recent = layer_->window(Side::kKeys).value_or(RecentCopy{{}, keys});
  return layer_->Received(
      {.keys = keys, .key_window = recent.window, .recent_keys = recent.copy, .sums = received_},
      {std::max<int64_t>(context_ - queries, 0), context_});
}

TokenScorer::Scores TokenScorer::LastAttention() const {
  const Scores received = Received(1);
  Scores scores(shape_.kv_heads * context_);
  for (int64_t t = 0; t < context_; ++t) {
    double sum = t == context_ - 1 ? kSure : 0;
    for (int head = 0; head < shape_.kv_heads; ++head) sum += received[head * shape_.length + t];
    for (int head = 0; head < shape_.kv_heads; ++head) scores[head * context_ + t] = sum;
  }
  return scores;
}

TokenScorer::Scores TokenScorer::PooledAttention() const {
  const Scores received = Received(eviction_.window);
  const int64_t edge = context_ - eviction_.window;
  const int reach = eviction_.pool / 2;
  Scores scores;
  for (int head = 0; head < shape_.kv_heads; ++head) {
    const double* own = &received[head * shape_.length];
    for (int64_t t = 0; t < context_; ++t) {
      const TokenRange pool = TokenRange{t - reach, t + reach + 1}.Within({0, edge});
      scores.push_back(t < edge ? std::accumulate(own + pool.begin, own + pool.end, 0.0)
                                : kSure + static_cast<double>(t));
    }
  }
  return scores;
}

void TokenScorer::SumQueryMoments() const {
  const int64_t size = columns_.rows;
  UploadAll(*backend_, std::vector(columns_.cols, 1.0F), columns_.Row(size - 1));
  backend_->Zero(moments_.data, moments_.bytes());
  for (const TokenRange& tile : Tiles({eviction_.sinks, context_}, shape_.tile)) {
    const Heads queries = layer_->Queries(tile, /*turned=*/false);
    const Matrix columns = columns_.Cols(0, tile.size());
    for (int head = 0; head < shape_.heads; ++head) {
      Transpose(*backend_, queries.Head(head), columns.Rows(0, size - 1));
      backend_->MatMul(columns, columns, true, moments_.Rows(head * size, size));
    }
    layer_->workspace().KeepAlive();
  }
}

TokenScorer::Scores TokenScorer::ExpectedAttention(int head) const {
  Scores scores(context_);
  const int64_t sinks = eviction_.sinks;
  if (sinks >= context_) return scores;
  const int dim = shape_.head_dim;
  const int group = shape_.heads / shape_.kv_heads;
  const auto turns = MeanTurns(*layer_, context_);
  const Scores lengths = Lengths(Side::kValues, head);
  for (int query = head * group; query < (head + 1) * group; ++query) {
    const std::vector<float> moments =
        DownloadFloats(*backend_, moments_.Rows(query * form_.rows, form_.rows));
    UploadAll(*backend_, ExpectedScoreForm(moments, dim, turns), form_.Row(0));
    Scores weights = Dots(Side::kKeys, head, [&](const Matrix& rows) {
      const Matrix products = products_.Rows(0, rows.rows);
      backend_->MatMul(rows, form_.Rows(0, dim), false, products);
      backend_->AddBias(form_.Row(dim), products);
      return products;
    });
    const double largest = *std::max_element(weights.begin() + sinks, weights.end());
    double sum = 0;
    for (int64_t t = sinks; t < context_; ++t) sum += weights[t] = std::exp(weights[t] - largest);
    for (int64_t t = sinks; t < context_; ++t) scores[t] += weights[t] / sum * lengths[t];
    layer_->workspace().KeepAlive();
  }
  return scores;
}

TokenScorer::Scores TokenScorer::ByMethod(const ScoreByScript& script) const {
  using enum EvictMethod;
  const EvictMethod method = eviction_.method;
  if (method == kTova) return LastAttention();
  if (Attends(method)) return PooledAttention();
  if (method == kScript) {
    return script([&](Side side, std::span<float> x) {
      for (int head = 0; head < shape_.kv_heads; ++head) {
        ForEachTile(side, head, [&](const TokenRange& tile, const Matrix& rows) {
          DownloadFloats(*backend_, rows, x.subspan((head * context_ + tile.begin) * rows.cols));
        });
      }
    });
  }
  if (method == kExpectedAttention) SumQueryMoments();
  Scores scores;
  for (int head = 0; head < shape_.kv_heads; ++head) {
    Scores own(context_);
    if (method == kStreamingLlm) std::iota(own.begin(), own.end(), 0.0);
    if (method == kKnorm)
      std::ranges::transform(Lengths(Side::kKeys, head), own.begin(), std::negate());
    if (method == kKeydiff) own = Unlikeness(head);
    if (method == kExpectedAttention) own = ExpectedAttention(head);
    const int64_t sinks =
        method == kStreamingLlm || method == kExpectedAttention ? eviction_.sinks : 0;
    for (int64_t t = 0; t < std::min(sinks, context_); ++t) own[t] = kSure - static_cast<double>(t);
    scores.insert(scores.end(), own.begin(), own.end());
  }
  return scores;
}

std::vector<double> TokenScorer::Score(AttentionLayer& layer, const ScoreByScript& script) {
  layer_ = &layer;
  backend_ = &layer.workspace().backend();
  context_ = layer.workspace().sequence().context;
  Scores scores = ByMethod(script);
  if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) {
    FailNonFinite(fmt::format("the eviction scores of layer {}", layer.index()));
  }
  return scores;
}

std::vector<std::vector<int32_t>> ChooseDropped(std::vector<double> scores, int heads, int64_t kept,
                                                bool adaptive) {
  const int64_t context = std::ssize(scores) / heads;
  for (double& score : scores) score = std::min(score, DBL_MAX);
  const int64_t sure = adaptive ? std::max<int64_t>(kept / 5, 1) : kept;
  for (int head = 0; head < heads; ++head)
    MarkBest(std::span(scores).subspan(head * context, context), sure);
  if (adaptive) MarkBest(scores, heads * kept);
  std::vector<std::vector<int32_t>> dropped(heads);
  for (int64_t i = 0; i < heads * context; ++i) {
    if (scores[i] != INFINITY) dropped[i / context].push_back(static_cast<int32_t>(i % context));
  }
  return dropped;
}

}  // namespace kvlab
