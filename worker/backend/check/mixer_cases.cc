#include <fmt/core.h>

#include <cmath>

#include "worker/backend/check/trial.h"

namespace kvlab {
namespace {

struct AttentionSize {
  int first_query;
  int queries;
  int heads;
  int kv_heads;
  int dim;
  Window key_window;
  Window value_window;
  bool nan_key = false;
};

// One call for each pair of copies that the windows call for, merged as a layer merges them.
void Attend(Trial& trial, const AttentionSize& size) {
  const int span = size.first_query + size.queries + 3;
  const auto cache = [&](bool with_nan) {
    std::vector<float> values = trial.Values(size.kv_heads * span * size.dim);
    if (with_nan) values[(size.first_query + 1) * size.dim] = NAN;
    return AsStackedHeads(trial.Input(values, size.dim, 0), size.kv_heads);
  };
  // Queries lie between their gates.
  const Matrix projected = trial.Random(size.queries, 2 * size.heads * size.dim, 8, 1.5F);
  const Matrix out = trial.Blank(size.queries, size.heads * size.dim, 8);
  const Matrix log_sum = trial.Blank(1, size.queries * size.heads, 0, Type::kF32);
  AttentionCall call{.queries = AsHeads(projected, size.heads).Directions(0, size.dim),
                     .first_query = size.first_query,
                     .out = AsHeads(out, size.heads),
                     .log_sum = log_sum.Row(0)};
  for (const bool high_keys : {false, true}) {
    for (const bool high_values : {false, true}) {
      if (high_keys && size.key_window.recent == 0) continue;
      if (high_values && size.value_window.recent == 0) continue;
      call.keys = cache(size.nan_key);
      call.values = cache(false);
      call.mask = {{size.key_window, high_keys}, {size.value_window, high_values}};
      trial.backend().Attend(call);
      trial.Compare(out);
      trial.Compare(log_sum);
      call.merge = true;
    }
  }
}

struct DeltaSize {
  int tokens;
  int key_heads;
  int value_heads;
  int key_dim;
  int value_dim;
  int gap;
};

// Vectors of length 1 that lean the same way, as real keys do: that is the hard case for a block
// form of the rule.
Heads UnitVectors(Trial& trial, const DeltaSize& size) {
  std::vector<float> values = trial.Values(size.tokens * size.key_heads * size.key_dim);
  for (auto vector = values.begin(); vector != values.end(); vector += size.key_dim) {
    float squares = 0;
    for (int i = 0; i < size.key_dim; ++i) squares += std::pow(vector[i] += 1, 2.0F);
    for (int i = 0; i < size.key_dim; ++i) vector[i] /= std::sqrt(squares);
  }
  return AsHeads(trial.Input(values, size.key_heads * size.key_dim, size.gap), size.key_heads);
}

// Two tiles, so that the state is both read and written.
void DeltaRule(Trial& trial, const DeltaSize& size) {
  const int width = size.value_heads * size.value_dim;
  // From heads that forget nothing to heads that forget all at each token.
  std::vector<float> a_log(size.value_heads);
  for (int head = 0; head < size.value_heads; ++head) a_log[head] = -6.0F + 3.0F * (head % 4);
  const Matrix state =
      trial.Random(size.value_heads, size.key_dim * size.value_dim, 0, 1, Type::kF32);
  DeltaRuleCall call{.a_log = trial.Array(a_log),
                     .dt_bias = trial.Array(trial.Values(size.value_heads)),
                     .state = state.Row(0)};
  for (int tile = 0; tile < 2; ++tile) {
    const Matrix out = trial.Blank(size.tokens, width, size.gap);
    call.queries = UnitVectors(trial, size);
    call.keys = UnitVectors(trial, size);
    call.values = AsHeads(trial.Random(size.tokens, width, size.gap), size.value_heads);
    call.a = trial.Random(size.tokens, size.value_heads, 1, 2);
    call.b = trial.Random(size.tokens, size.value_heads, 2, 2);
    call.out = AsHeads(out, size.value_heads);
    trial.backend().DeltaRule(call);
    trial.Compare(out);
    trial.Compare(state);
  }
}

}  // namespace

void AddMixerCases(std::vector<OperationCase>& cases) {
  for (const AttentionSize& size : {AttentionSize{0, 1, 1, 1, 64},
                                    {0, 131, 3, 1, 64},
                                    {530, 33, 4, 2, 128},
                                    {70, 67, 4, 1, 256},
                                    {250, 70, 7, 1, 80},
                                    {3, 40, 2, 2, 6},
                                    {60, 9, 2, 1, 64, {}, {}, true},
                                    {60, 9, 2, 1, 96, {}, {}, true},
                                    {0, 150, 2, 1, 64, {}, {16, 32}},
                                    {300, 70, 2, 2, 128, {8, 48}, {21, 1}},
                                    {20, 90, 2, 1, 24, {40, 1}, {5, 64}}}) {
    cases.push_back(
        {"Attend",
         fmt::format("{}+{} tokens {}/{}x{} windows {} {}{}", size.first_query, size.queries,
                     size.heads, size.kv_heads, size.dim, size.key_window.recent,
                     size.value_window.recent, size.nan_key ? " NaN" : ""),
         Accuracy::kRounded, [size](Trial& trial) { Attend(trial, size); }});
  }
  for (const DeltaSize& size : {DeltaSize{1, 1, 1, 8, 8, 0},
                                {67, 2, 6, 20, 37, 1},
                                {64, 2, 4, 32, 32, 8},
                                {131, 1, 2, 128, 128, 0}}) {
    cases.push_back({"DeltaRule",
                     fmt::format("{} tokens {}x{} {}x{}", size.tokens, size.key_heads, size.key_dim,
                                 size.value_heads, size.value_dim),
                     Accuracy::kRounded, [size](Trial& trial) { DeltaRule(trial, size); }});
  }
}

}  // namespace kvlab
