#include <fmt/core.h>

#include <cmath>

#include "engine/backend/check/trial.h"

namespace kvlab {
namespace {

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
std::vector<float> UnitVectors(Trial& trial, const DeltaSize& size) {
  std::vector<float> values = trial.Values(size.tokens * size.key_heads * size.key_dim);
  for (auto vector = values.begin(); vector != values.end(); vector += size.key_dim) {
    float squares = 0;
    for (int i = 0; i < size.key_dim; ++i) squares += std::pow(vector[i] += 1, 2.0F);
    for (int i = 0; i < size.key_dim; ++i) vector[i] /= std::sqrt(squares);
  }
  return values;
}

Heads KeyHeads(Trial& trial, const DeltaSize& size, const std::vector<float>& values) {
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
    call.queries = KeyHeads(trial, size, UnitVectors(trial, size));
    call.keys = KeyHeads(trial, size, UnitVectors(trial, size));
    call.values = AsHeads(trial.Random(size.tokens, width, size.gap), size.value_heads);
    call.a = trial.Random(size.tokens, size.value_heads, 1, 2);
    call.b = trial.Random(size.tokens, size.value_heads, 2, 2);
    call.out = AsHeads(out, size.value_heads);
    trial.backend().DeltaRule(call);
    trial.Compare(out);
    trial.Compare(state);
  }
}

// Inputs for a case to bend, [tokens, heads, ...]. Each value head has a key head of its own.
struct DeltaInputs {
  static constexpr DeltaSize kSize{75, 6, 6, 16, 12, 4};

  static int At(int token, int head, int dim = 1) {
    return (token * kSize.value_heads + head) * dim;
  }

  std::vector<float> queries;
  std::vector<float> keys;
  std::vector<float> values;
  std::vector<float> a;
  std::vector<float> b;
  std::vector<float> a_log;
};

void MakeExtreme(DeltaInputs& in) {
  constexpr DeltaSize kSize = DeltaInputs::kSize;
  // The log decays of the first three are 0, huge and infinite.
  in.a_log = {-200, 60, 100, -3, -200, -3};
  for (int token = 0; token < kSize.tokens; ++token) {
    // Small logs after a huge one are lost in a running sum.
    if (token % 19 == 3) in.a[DeltaInputs::At(token, 3)] = 1e7F;
    // One key, overwritten in full at each token, is the worst case for the triangular solve.
    for (int i = 0; i < kSize.key_dim; ++i) {
      in.keys[DeltaInputs::At(token, 4, kSize.key_dim) + i] = in.keys[i];
    }
    in.b[DeltaInputs::At(token, 4)] = 100;
    in.b[DeltaInputs::At(token, 5)] = -100;
  }
}

// Each must reach all that depends on it, and no earlier token.
void PlantNans(DeltaInputs& in) {
  constexpr DeltaSize kSize = DeltaInputs::kSize;
  in.queries[DeltaInputs::At(9, 0, kSize.key_dim) + 2] = NAN;
  in.keys[DeltaInputs::At(43, 1, kSize.key_dim) + 5] = NAN;
  in.values[DeltaInputs::At(21, 2, kSize.value_dim) + 7] = NAN;
  in.a[DeltaInputs::At(50, 3)] = NAN;
  in.b[DeltaInputs::At(70, 4)] = NAN;
  // Not even a head that forgets everything forgets a NaN.
  in.a_log[5] = 60;
  in.values[DeltaInputs::At(2, 5, kSize.value_dim)] = NAN;
}

void BentDeltaRule(Trial& trial, void (*bend)(DeltaInputs&)) {
  constexpr DeltaSize kSize = DeltaInputs::kSize;
  constexpr int kHeads = kSize.value_heads;
  constexpr int kWidth = kHeads * kSize.value_dim;
  DeltaInputs in{.queries = UnitVectors(trial, kSize),
                 .keys = UnitVectors(trial, kSize),
                 .values = trial.Values(kSize.tokens * kWidth),
                 .a = trial.Values(kSize.tokens * kHeads),
                 .b = trial.Values(kSize.tokens * kHeads),
                 .a_log = std::vector<float>(kHeads, -3)};
  bend(in);
  const Matrix state = trial.Random(kHeads, kSize.key_dim * kSize.value_dim, 0, 1, Type::kF32);
  const Matrix out = trial.Blank(kSize.tokens, kWidth, kSize.gap);
  trial.backend().DeltaRule({.queries = KeyHeads(trial, kSize, in.queries),
                             .keys = KeyHeads(trial, kSize, in.keys),
                             .values = AsHeads(trial.Input(in.values, kWidth, kSize.gap), kHeads),
                             .a = trial.Input(in.a, kHeads, 0),
                             .b = trial.Input(in.b, kHeads, 0),
                             .a_log = trial.Array(in.a_log),
                             .dt_bias = trial.Array(trial.Values(kHeads)),
                             .state = state.Row(0),
                             .out = AsHeads(out, kHeads)});
  trial.Compare(out);
  trial.Compare(state);
}

}  // namespace

void AddMixerCases(std::vector<OperationCase>& cases) {
  // The last two have more chunks, then more heads, than the smallest CUDA scratch has room for.
  for (const DeltaSize& size : {DeltaSize{1, 1, 1, 8, 8, 0},
                                {67, 2, 6, 20, 37, 1},
                                {64, 2, 4, 32, 32, 8},
                                {131, 1, 2, 128, 128, 0},
                                {70, 1, 2, 264, 72, 4},
                                {35, 1, 1, 131, 67, 3},
                                {70, 2, 38, 8, 4, 0},
                                {3, 3, 114, 4, 4, 0}}) {
    cases.push_back({"DeltaRule",
                     fmt::format("{} tokens {}x{} {}x{}", size.tokens, size.key_heads, size.key_dim,
                                 size.value_heads, size.value_dim),
                     Accuracy::kRounded, [size](Trial& trial) { DeltaRule(trial, size); }});
  }
  cases.push_back({"DeltaRule", "extreme gates", Accuracy::kRounded,
                   [](Trial& trial) { BentDeltaRule(trial, MakeExtreme); }});
  cases.push_back({"DeltaRule", "NaN", Accuracy::kRounded,
                   [](Trial& trial) { BentDeltaRule(trial, PlantNans); }});
}

}  // namespace kvlab
