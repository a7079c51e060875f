#include "engine/probes/attention_errors.h"

#include <utility>

namespace kvlab {

AttentionErrors::AttentionErrors(Arena& arena, const AttentionShape& shape, int64_t queries,
                                 int64_t trials)
    : batch_(std::clamp<int64_t>(shape.tile / queries, 1, trials)),
      // Leave room for each query's gate.
      queries_(AsHeads(arena.TakeMatrix(shape.type, queries, 2 * shape.heads * shape.head_dim),
                       shape.heads)),
      attended_(arena.TakeMatrix(shape.type, batch_ * queries, shape.heads * shape.head_dim)),
      projected_(arena.TakeMatrix(shape.type, attended_.rows, shape.hidden)),
      differences_(arena.TakeMatrix(Type::kF32, attended_.rows, shape.hidden)),
      squares_(arena.Take<float>(attended_.rows)),
      exact_(arena.TakeMatrix(shape.type, queries, shape.hidden)) {}

void AttentionErrors::Begin(const LayerView& layer, const TokenRange& queries) {
  Backend& backend = layer.backend();
  layer_ = &layer;
  first_ = queries.begin;
  queries_.tokens = queries.size();
  for (const TokenRange& rows : TilesOf(queries.size())) {
    const TokenRange tile{first_ + rows.begin, first_ + rows.end};
    ConvertInto(backend, layer.steps->Input(tile), differences_.Rows(rows.begin, rows.size()));
    const Heads computed = layer.steps->Queries(tile);
    queries_.dim = computed.dim;
    backend.Convert(computed, 1, queries_.Tokens(rows.begin, rows.size()));
  }
  Add(layer.cache);
  exact_ = ConvertInto(backend, Project(), exact_);
  backend.AddRows(exact_, {}, differences_.Rows(0, exact_.rows));
  size_ = SumsOfSquares(1).front();
}

void AttentionErrors::Add(const CacheView& trial) {
  if (waiting_ == batch_) Measure();
  for (const TokenRange& rows : TilesOf(queries_.tokens)) {
    layer_->steps->Attend(trial, queries_.Tokens(rows.begin, rows.size()), first_ + rows.begin,
                          attended_.Rows(waiting_ * queries_.tokens + rows.begin, rows.size()));
  }
  ++waiting_;
}

std::vector<SquaredError> AttentionErrors::Finish() {
  if (waiting_ > 0) Measure();
  return std::move(errors_);
}

Matrix AttentionErrors::Project() {
  const Matrix projected = projected_.Rows(0, std::exchange(waiting_, 0) * queries_.tokens);
  layer_->backend().Zero(projected.data, projected.bytes());
  for (const TokenRange& rows : TilesOf(projected.rows)) {
    layer_->steps->AddOutput(attended_.Rows(rows.begin, rows.size()),
                             projected.Rows(rows.begin, rows.size()));
  }
  return projected;
}

// The layer's input is the same in every trial, so it is left out of the differences. In bf16,
// adding it first would round away the smaller errors.
void AttentionErrors::Measure() {
  Backend& backend = layer_->backend();
  const auto trials = static_cast<int>(waiting_);
  const Matrix projected = Project();
  const Matrix differences = differences_.Rows(0, projected.rows);
  Heads exact_for_each = AsHeads(exact_);
  exact_for_each.heads = trials;
  exact_for_each.head_stride = 0;
  backend.Convert(exact_for_each, -1, AsStackedHeads(differences, trials));
  backend.AddRows(projected, {}, differences);
  for (const double miss : SumsOfSquares(trials)) errors_.push_back({size_, miss});
}

std::vector<double> AttentionErrors::SumsOfSquares(int64_t trials) const {
  const Matrix rows = differences_.Rows(0, trials * queries_.tokens);
  layer_->backend().RowDots(rows, rows, squares_);
  const std::vector<float> squares = DownloadAll(layer_->backend(), squares_, rows.rows);
  std::vector<double> sums(trials);
  for (int64_t row = 0; row < rows.rows; ++row) sums[row / queries_.tokens] += squares[row];
  return sums;
}

}  // namespace kvlab
