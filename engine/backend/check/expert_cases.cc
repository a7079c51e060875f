#include <fmt/core.h>

#include <cmath>

#include "engine/backend/check/trial.h"

namespace kvlab {
namespace {

// Tests Decode() on the layouts in which experts' weights are stored. The codes start at an odd
// address, since a model file may store a tensor at any alignment.
void DecodeExpert(Trial& trial, StoredMatrix weights) {
  std::vector<uint8_t> codes(weights.bytes() + 1);
  // The codes leave out 127 and 255, which are NaN in FP8.
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = i * 37 % 255 == 127 ? 0 : i * 37 % 255;
  const std::vector<float> floats = trial.Values(weights.size());
  std::vector<uint8_t> exponents(weights.blocks());
  for (size_t i = 0; i < exponents.size(); ++i) exponents[i] = 120 + i % 11;
  if (weights.quantized()) {
    weights.data = static_cast<const uint8_t*>(trial.Stage(codes.data(), std::ssize(codes))) + 1;
    weights.scales = weights.encoding == Encoding::kFp8
                         ? trial.Stage(floats.data(), weights.scale_bytes())
                         : trial.Stage(exponents.data(), weights.scale_bytes());
  } else {
    weights.data = trial.Stage(floats.data(), weights.bytes());
  }
  const Matrix out = trial.Blank(weights.rows, weights.cols, 0);
  trial.backend().Decode(weights, out);
  trial.CompareMatrices({out});
}

void GatherAndAddRows(Trial& trial, int cols, int gap) {
  const Matrix x = trial.Random(9, cols, gap);
  const int32_t* rows = trial.Array(std::vector<int32_t>{7, 0, 8, 3, 4});
  const Matrix gathered = trial.Blank(5, cols, gap);
  const Matrix sums = trial.Random(9, cols, gap, 1, Type::kF32);
  trial.backend().GatherRows(x, rows, gathered);
  const float* weights = trial.Array(trial.Values(5));
  trial.backend().AddRows(gathered, {rows, weights}, sums);
  // Rows 0, 1 and 4 go to the same place, and row 3 goes nowhere.
  trial.backend().AddRows(gathered,
                          {trial.Array(std::vector<int32_t>{2, -1, 7, -1, -1}), weights,
                           trial.Array(std::vector<int32_t>{1, 3, 0, 0, 0})},
                          sums);
  trial.backend().AddRows(gathered, {}, x.Rows(2, 5));
  trial.backend().AddRows(sums.Rows(0, 2), {}, x);
  const Matrix fresh = trial.Blank(5, cols, gap, Type::kF32);
  trial.backend().AddRows(gathered, {.weights = weights, .from_zero = true}, fresh);
  trial.CompareMatrices({gathered, sums, x, fresh});
}

// Decodes more matrices of each shape than one launch takes, with the shapes mixed.
void DecodeMany(Trial& trial) {
  std::vector<std::vector<float>> stored;
  std::vector<Decoding> decodings;
  for (int i = 0; i < 140; ++i) {
    const int cols = i % 2 == 0 ? 16 : 5;
    const void* data = trial.Stage(stored.emplace_back(trial.Values(3 * cols)).data(), 12 * cols);
    decodings.push_back({{Encoding::kF32, 3, cols, data}, trial.Blank(3, cols, 0)});
  }
  trial.backend().DecodeAll(decodings);
  for (const Decoding& decoding : decodings) trial.CompareMatrices({decoding.out});
}

void MultiplyGroups(Trial& trial, int unit) {
  const Matrix x = trial.Random(4 * unit, 40, 8);
  const Matrix out = trial.Blank(x.rows, 24, 8);
  std::vector<RowGroup> groups;
  for (const int units : {1, 2, 1}) groups.push_back({units * unit, trial.Random(24, 40, 0)});
  trial.backend().GroupedMatMul(x, groups, out);
  trial.CompareMatrices({out});
}

// Tests RowDots() on a transposed matrix, and on one repeated row.
void MultiplyRows(Trial& trial, int cols) {
  const Matrix x = trial.Random(cols, 37, 3);
  const Matrix transposed = trial.Blank(37, cols, 1, Type::kF32);
  Matrix repeated = trial.Random(1, cols, 0, 1, Type::kF32).Rows(0, 37);
  repeated.stride = 0;
  const Matrix dots = trial.Blank(2, 37, 0, Type::kF32);
  Transpose(trial.backend(), x, transposed);
  trial.backend().RowDots(transposed, transposed, dots.Row(0));
  trial.backend().RowDots(transposed, repeated, dots.Row(1));
  trial.CompareMatrices({dots});
}

// The logits are rounded so that many of them tie.
void RouteTokens(Trial& trial, int experts, int count, bool over_chosen) {
  constexpr int kTokens = 131;
  std::vector<float> values = trial.Values(kTokens * experts, 8);
  for (float& value : values) value = std::round(value) / 4;
  values[experts + 1] = NAN;
  values[2 * experts] = INFINITY;
  const Matrix logits = trial.Input(values, experts, 1, Type::kF32);
  const Matrix weights = trial.Blank(kTokens, count, 0, Type::kF32);
  trial.CompareIndices(kTokens * count, [&](int32_t* chosen) {
    trial.backend().Route(logits, count, over_chosen, chosen, weights.Row(0));
  });
  trial.CompareMatrices({weights});
}

}  // namespace

void AddExpertCases(std::vector<OperationCase>& cases) {
  const std::pair<const char*, StoredMatrix> forms[] = {
      {"fp8",
       {.encoding = Encoding::kFp8, .rows = 21, .cols = 150, .block_rows = 8, .block_cols = 64}},
      {"mxfp4", {.encoding = Encoding::kMxfp4, .rows = 6, .cols = 160, .interleaved = true}},
      {"transposed", {.rows = 10, .cols = 33, .transposed = true, .interleaved = true}}};
  for (const auto& [name, weights] : forms)
    AddCase(cases, "Decode", name, Accuracy::kRounded, DecodeExpert, weights);
  AddCase(cases, "Decode", "140 matrices", Accuracy::kRounded, DecodeMany);
  for (const int unit : {5, 128})
    AddCase(cases, "GroupedMatMul", fmt::format("groups of {}", unit), Accuracy::kRounded,
            MultiplyGroups, unit);
  for (const int cols : {33, 1160}) {
    AddCase(cases, "RowDots", fmt::format("37x{}", cols), Accuracy::kFp32, MultiplyRows, cols);
    AddCase(cases, "AddRows", fmt::format("gathered 5x{}", cols), Accuracy::kRounded,
            GatherAndAddRows, cols, cols % 2 == 0 ? 8 : 1);
  }
  AddCase(cases, "Route", "8 of 256", Accuracy::kFp32, RouteTokens, 256, 8, true);
  AddCase(cases, "Route", "3 of 3", Accuracy::kFp32, RouteTokens, 3, 3, true);
  AddCase(cases, "Route", "2 of 7, over all", Accuracy::kFp32, RouteTokens, 7, 2, false);
}

}  // namespace kvlab
