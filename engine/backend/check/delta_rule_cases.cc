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

// Makes unit vectors that point in similar directions, as real keys do. Such keys cause the largest
// rounding errors in a backend that processes tokens in chunks.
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

// Makes two calls, so that the second reads the recurrent state that the first wrote.
void DeltaRule(Trial& trial, const DeltaSize& size) {
  const int width = size.value_heads * size.value_dim;
  // Some heads' states barely decay, and others are erased at every token.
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
    trial.CompareMatrices({out, state});
  }
}

constexpr DeltaSize kEdited{75, 6, 6, 16, 12, 4};

int At(int token, int head, int dim = 1) { return (token * kEdited.value_heads + head) * dim; }

// Random inputs of size kEdited, which MakeExtreme() or PlantNans() then modifies.
struct DeltaInputs {
  std::vector<float> queries;
  std::vector<float> keys;
  std::vector<float> values;
  std::vector<float> a;
  std::vector<float> b;
  std::vector<float> a_log;
};

void MakeExtreme(DeltaInputs& in) {
  // Head 0 never decays, head 1 decays extremely fast, and head 2's decay rate overflows fp32.
  in.a_log = {-200, 60, 100, -3, -200, -3};
  for (int token = 0; token < kEdited.tokens; ++token) {
    // If a backend kept a running sum of log decays, this huge one would swamp the later ones.
    if (token % 19 == 3) in.a[At(token, 3)] = 1e7F;
    // Head 4 fully overwrites the same key at every token, the worst case for a chunked solver.
    for (int i = 0; i < kEdited.key_dim; ++i) {
      in.keys[At(token, 4, kEdited.key_dim) + i] = in.keys[i];
    }
    in.b[At(token, 4)] = 100;
    in.b[At(token, 5)] = -100;
  }
}

// Each NaN must reach every output that depends on it, and no earlier token.
void PlantNans(DeltaInputs& in) {
  in.queries[At(9, 0, kEdited.key_dim) + 2] = NAN;
  in.keys[At(43, 1, kEdited.key_dim) + 5] = NAN;
  in.values[At(21, 2, kEdited.value_dim) + 7] = NAN;
  in.a[At(50, 3)] = NAN;
  in.b[At(70, 4)] = NAN;
  // Head 5 erases its state at every token, but a NaN in that state must still persist.
  in.a_log[5] = 60;
  in.values[At(2, 5, kEdited.value_dim)] = NAN;
}

void EditedDeltaRule(Trial& trial, void (*edit)(DeltaInputs&)) {
  constexpr int kHeads = kEdited.value_heads;
  constexpr int kWidth = kHeads * kEdited.value_dim;
  DeltaInputs in{.queries = UnitVectors(trial, kEdited),
                 .keys = UnitVectors(trial, kEdited),
                 .values = trial.Values(kEdited.tokens * kWidth),
                 .a = trial.Values(kEdited.tokens * kHeads),
                 .b = trial.Values(kEdited.tokens * kHeads),
                 .a_log = std::vector<float>(kHeads, -3)};
  edit(in);
  const Matrix state = trial.Random(kHeads, kEdited.key_dim * kEdited.value_dim, 0, 1, Type::kF32);
  const Matrix out = trial.Blank(kEdited.tokens, kWidth, kEdited.gap);
  trial.backend().DeltaRule({.queries = KeyHeads(trial, kEdited, in.queries),
                             .keys = KeyHeads(trial, kEdited, in.keys),
                             .values = AsHeads(trial.Input(in.values, kWidth, kEdited.gap), kHeads),
                             .a = trial.Input(in.a, kHeads, 0),
                             .b = trial.Input(in.b, kHeads, 0),
                             .a_log = trial.Array(in.a_log),
                             .dt_bias = trial.Array(trial.Values(kHeads)),
                             .state = state.Row(0),
                             .out = AsHeads(out, kHeads)});
  trial.CompareMatrices({out, state});
}

}  // namespace

void AddDeltaRuleCases(std::vector<OperationCase>& cases) {
  // The last two sizes are too big for the smallest CUDA scratch buffer. The first of them must be
  // split by tokens, and the second by heads.
  for (const DeltaSize& size : {DeltaSize{1, 1, 1, 8, 8, 0},
                                {67, 2, 6, 20, 37, 1},
                                {64, 2, 4, 32, 32, 8},
                                {131, 1, 2, 128, 128, 0},
                                {70, 1, 2, 264, 72, 4},
                                {35, 1, 1, 131, 67, 3},
                                {70, 2, 38, 8, 4, 0},
                                {3, 3, 114, 4, 4, 0}}) {
    const std::string variant = fmt::format("{} tokens {}x{} {}x{}", size.tokens, size.key_heads,
                                            size.key_dim, size.value_heads, size.value_dim);
    AddCase(cases, "DeltaRule", variant, Accuracy::kRounded, DeltaRule, size);
  }
  AddCase(cases, "DeltaRule", "extreme gates", Accuracy::kRounded, EditedDeltaRule, MakeExtreme);
  AddCase(cases, "DeltaRule", "NaN", Accuracy::kRounded, EditedDeltaRule, PlantNans);
}

}  // namespace kvlab
