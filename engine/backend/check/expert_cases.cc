#include <fmt/core.h>

#include <cmath>

#include "engine/backend/check/trial.h"

namespace kvlab {
namespace {

// Every code but FP8's NaN occurs, and the grid of scales ends in part of a block.
void DecodeUnflat(Trial& trial, StoredMatrix weights) {
  std::vector<uint8_t> codes(weights.bytes() + 1);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = i * 37 % 256 == 127 ? 0 : i * 37 % 255;
  const std::vector<float> floats = trial.Values(weights.size());
  std::vector<uint8_t> exponents(weights.blocks());
  for (size_t i = 0; i < exponents.size(); ++i) exponents[i] = 120 + i % 11;
  const auto stage = [&](const void* host, int64_t bytes) {
    return trial.backend().Stage(host, bytes, trial.Bytes(bytes));
  };
  if (weights.quantized()) {
    weights.data = static_cast<const uint8_t*>(stage(codes.data(), std::ssize(codes))) + 1;
    weights.scales = weights.encoding == Encoding::kFp8
                         ? stage(floats.data(), weights.scale_bytes())
                         : stage(exponents.data(), weights.scale_bytes());
  } else {
    weights.data = stage(floats.data(), weights.bytes());
  }
  const Matrix out = trial.Blank(weights.rows, weights.cols, 0);
  trial.backend().Decode(weights, out);
  trial.Compare(out);
}

void GatherAndAddRows(Trial& trial, int cols, int gap) {
  const Matrix x = trial.Random(9, cols, gap);
  const int32_t* rows = trial.Array(std::vector<int32_t>{7, 0, 8, 3, 4});
  const Matrix gathered = trial.Blank(5, cols, gap);
  const Matrix sums = trial.Random(9, cols, gap, 1, Type::kF32);
  trial.backend().GatherRows(x, rows, gathered);
  trial.backend().AddRows(gathered, rows, trial.Array(trial.Values(5)), sums);
  trial.backend().AddRows(gathered, nullptr, nullptr, x.Rows(2, 5));
  for (const Matrix& out : {gathered, sums, x}) trial.Compare(out);
}

// As eviction uses it: on rows that Convert() has transposed, and on one row that stands for all.
void MultiplyRows(Trial& trial, int cols) {
  const Matrix x = trial.Random(cols, 37, 3);
  const Matrix turned = trial.Blank(37, cols, 1, Type::kF32);
  Matrix repeated = trial.Random(1, cols, 0, 1, Type::kF32).Rows(0, 37);
  repeated.stride = 0;
  const Matrix dots = trial.Blank(2, 37, 0, Type::kF32);
  Transpose(trial.backend(), x, turned);
  trial.backend().RowDots(turned, turned, dots.Row(0));
  trial.backend().RowDots(turned, repeated, dots.Row(1));
  trial.Compare(dots);
}

// Coarse logits make ties.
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
  trial.Compare(weights);
}

}  // namespace

void AddExpertCases(std::vector<OperationCase>& cases) {
  const std::pair<const char*, StoredMatrix> forms[] = {
      {"fp8",
       {.encoding = Encoding::kFp8, .rows = 21, .cols = 150, .block_rows = 8, .block_cols = 64}},
      {"mxfp4", {.encoding = Encoding::kMxfp4, .rows = 6, .cols = 160, .interleaved = true}},
      {"transposed", {.rows = 10, .cols = 33, .transposed = true, .interleaved = true}}};
  for (const auto& form : forms) {
    cases.push_back({"Decode", form.first, Accuracy::kRounded,
                     [weights = form.second](Trial& trial) { DecodeUnflat(trial, weights); }});
  }
  for (const int cols : {33, 1160}) {
    cases.push_back({"RowDots", fmt::format("37x{}", cols), Accuracy::kFp32,
                     [cols](Trial& trial) { MultiplyRows(trial, cols); }});
    cases.push_back(
        {"AddRows", fmt::format("gathered 5x{}", cols), Accuracy::kRounded,
         [cols](Trial& trial) { GatherAndAddRows(trial, cols, cols % 2 == 0 ? 8 : 1); }});
  }
  cases.push_back({"Route", "8 of 256", Accuracy::kFp32,
                   [](Trial& trial) { RouteTokens(trial, 256, 8, true); }});
  cases.push_back(
      {"Route", "3 of 3", Accuracy::kFp32, [](Trial& trial) { RouteTokens(trial, 3, 3, true); }});
  cases.push_back({"Route", "2 of 7, over all", Accuracy::kFp32,
                   [](Trial& trial) { RouteTokens(trial, 7, 2, false); }});
}

}  // namespace kvlab
