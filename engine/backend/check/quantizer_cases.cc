#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/quantizer/bits.h"
#include "engine/backend/check/trial.h"
#include "engine/quant/half.h"

namespace kvlab {
namespace {

constexpr int kLargestHead = 4096;

// Returns random vectors, of which the first five are edge cases: all zeros, a constant, values too
// large for fp16, values that are subnormal in fp16, and values with many ties.
std::vector<float> EdgeCaseValues(Trial& trial, int vectors, int dim) {
  std::vector<float> values = trial.Values(vectors * dim);
  for (int i = 0; i < dim; ++i) {
    values[i] = 0;
    values[dim + i] = -1.5F;
    values[2 * dim + i] *= 125000;
    values[3 * dim + i] *= 1e-6F;
    values[4 * dim + i] = std::round(values[4 * dim + i] * 2) / 2;
  }
  return values;
}

Matrix Vectors(Trial& trial, int vectors, int dim) {
  return trial.Input(EdgeCaseValues(trial, vectors, dim), dim, dim % 3, Type::kF32);
}

// Makes a list of scales or levels for a quantizer to pick from. A duplicate tests tie-breaking.
std::vector<float> Dictionary(Trial& trial, int size) {
  std::vector<float> dictionary = trial.Values(size, 0.5F);
  std::ranges::transform(dictionary, dictionary.begin(), RoundToFp16);
  if (size > 4) {
    dictionary[3] = 0;
    dictionary.back() = dictionary.front();
  }
  return dictionary;
}

bool HasLevels(std::string_view grid) { return LevelsOf(grid) != Levels::kNone; }

Coding MakeCoding(Trial& trial, const Codec& codec, int dim, int entries = 21) {
  const std::vector<GroupExtent> groups = GroupLayout(codec, dim);
  std::vector<float> dictionary =
      Dictionary(trial, HasLevels(codec.grid) ? 1 << codec.bits : entries);
  if (HasLevels(codec.grid)) std::ranges::sort(dictionary);
  return {GridIndex(codec.grid),   codec.outliers,
          trial.Array(groups),     static_cast<int>(groups.size()),
          trial.Array(dictionary), static_cast<int>(dictionary.size())};
}

void CodeInPlace(Trial& trial, const Coding& coding, const Matrix& x) {
  trial.backend().CodeRows({.x = AsHeads(x), .out = AsHeads(x), .coding = coding});
}

void Rotate(Trial& trial, int dim) {
  const Matrix x = Vectors(trial, dim < kLargestHead ? 70 : 7, dim);
  trial.backend().CodeRows({AsHeads(x), AsHeads(x), {HadamardWidth(dim)}});
  trial.CompareMatrices({x});
}

// Takes three heads through every step of a RowsCall, from one layout into another. The input has
// the backend's type, and so has the output unless `out_type` is given.
void CodeRotated(Trial& trial, int dim, int width, std::optional<Type> out_type) {
  constexpr int kHeads = 3;
  constexpr int kTokens = 23;
  std::vector<float> signs = trial.Values(dim);
  for (float& sign : signs) sign = sign < 0 ? -1 : 1;
  const HadamardRotation rotation{width, trial.Array(signs)};
  const Matrix out = trial.Blank(kHeads * kTokens, dim, 1, out_type);
  RowsCall call{.x = AsHeads(trial.Random(kTokens, kHeads * dim, 3), kHeads),
                .out = AsStackedHeads(out, kHeads),
                .enter = rotation,
                .coding = MakeCoding(trial, {.grid = "signed", .bits = 3, .group = 16}, dim),
                .gain = 1.25F,
                .leave = rotation};
  for (const float limit : {1.0F, 100.0F}) {
    call.limit = limit;
    call.flag = trial.Array(std::vector<int32_t>{0});
    trial.backend().CodeRows(call);
    trial.Compare({1, {static_cast<double>(DownloadAll(trial.backend(), call.flag, 1)[0])}});
  }
  trial.CompareMatrices({out});
}

void CodeRows(Trial& trial, const Codec& codec, int dim) {
  const Coding coding = MakeCoding(trial, codec, dim);
  const Matrix x = Vectors(trial, dim < kLargestHead ? 70 : 7, dim);
  CodeInPlace(trial, coding, x);
  trial.CompareMatrices({x});
}

struct ColumnShape {
  int block;
  int blocks;
  int cols;
  Codec codec;
};

void CodeColumns(Trial& trial, const ColumnShape& shape) {
  const int rows = shape.block * shape.blocks;
  const std::vector<float> columns = EdgeCaseValues(trial, shape.cols, rows);
  std::vector<float> values(columns.size());
  for (int i = 0; i < rows * shape.cols; ++i) {
    values[i] = columns[i % shape.cols * rows + i / shape.cols];
  }
  const Matrix x = trial.Input(values, shape.cols, shape.cols % 3, Type::kF32);
  trial.backend().CodeColumns(MakeCoding(trial, shape.codec, shape.block), shape.block, x);
  trial.CompareMatrices({x});
}

void CodeBalanced(Trial& trial, int tokens, int dim, bool by_channel) {
  constexpr int kTiles = 2;
  const Coding coding =
      MakeCoding(trial, {.grid = "zero_point", .bits = 3, .group = 256}, by_channel ? tokens : dim);
  const Matrix x = trial.Input(EdgeCaseValues(trial, kTiles * tokens, dim), dim, 0, Type::kF32);
  const Matrix room = trial.Blank(kTiles, Balancing::kRoomPerLine * (tokens + dim), 0, Type::kF32);
  trial.backend().CodeBalanced(coding, {x.Row(0), kTiles, tokens, dim, by_channel, room.Row(0)});
  trial.CompareMatrices({x});
}

struct LedgerShape {
  int rows;
  int dim;
  int key_groups;
  Codec codec;
};

// Makes two calls, so that the second reads the quantization errors that the first left in `debts`.
void CodeRowsWithDebt(Trial& trial, const LedgerShape& shape) {
  const Coding coding = MakeCoding(trial, shape.codec, shape.dim);
  const int32_t* groups = trial.Array(trial.UnevenGroups(shape.rows, shape.key_groups));
  const Matrix debts = trial.Random(shape.key_groups, shape.dim, shape.dim % 5, 0.1F, Type::kF32);
  const Matrix x = Vectors(trial, shape.rows, shape.dim);
  trial.backend().CodeRowsWithDebt(coding, groups, debts, x.Rows(0, 1));
  trial.backend().CodeRowsWithDebt(coding, groups + 1, debts, x.Rows(1, x.rows - 1));
  trial.CompareMatrices({x, debts});
}

// Tests quantizing a group of numbers in which the largest magnitude occurs many times with both
// signs, since a backend may search for it in parallel. `debts`, the errors carried over from
// earlier rows, start at zero so that adding them does not break the ties.
void CodeTies(Trial& trial, const Codec& codec, int dim) {
  constexpr int kKeyGroups = 10;
  constexpr int kRows = 2 * kKeyGroups;
  std::vector<float> values = trial.Values(kRows * dim);
  for (float& value : values) value = Clamp(value, -1.75F, 1.75F);
  std::fill_n(values.begin(), dim, 0.0F);
  std::fill_n(values.begin() + dim, dim, -1.5F);
  std::vector<int32_t> key_groups(kRows);
  for (int row = 0; row < kRows; ++row) key_groups[row] = row % kKeyGroups;

  const std::vector<GroupExtent> groups = GroupLayout(codec, dim);
  const Matrix x = trial.Input(values, dim, 1, Type::kF32);
  const Matrix debts = trial.Input(std::vector<float>(kKeyGroups * dim), dim, 0, Type::kF32);
  trial.backend().CodeRowsWithDebt(
      {GridIndex(codec.grid), 0, trial.Array(groups), static_cast<int>(groups.size()),
       trial.Array(std::vector{-0.75F, 0.5F}), 2},
      trial.Array(key_groups), debts, x);
  trial.CompareMatrices({x, debts});
}

struct DictionaryShape {
  int entries;
  int rows;
  int dim;
  int group;
  int bits;
};

void SearchDictionary(Trial& trial, const DictionaryShape& shape, bool code) {
  const Coding coding =
      MakeCoding(trial, {.grid = "dictionary", .bits = shape.bits, .group = shape.group}, shape.dim,
                 shape.entries);
  const Matrix x = Vectors(trial, shape.rows, shape.dim);
  if (code) {
    CodeInPlace(trial, coding, x);
  } else {
    trial.CompareIndices(x.rows * coding.group_count, [&](int32_t* entries) {
      trial.backend().ChooseEntries(coding, x, entries);
    });
  }
  trial.CompareMatrices({x});
}

// Besides EdgeCaseValues(), tests fp32 subnormals and values whose squares or differences overflow.
void CodeExtremeRows(Trial& trial, const Codec& codec, int dim) {
  std::vector<float> values = EdgeCaseValues(trial, 12, dim);
  for (int i = 0; i < dim; ++i) {
    values[5 * dim + i] *= 1e-39F;
    values[6 * dim + i] = Clamp(values[6 * dim + i], -1, 1) * 3e38F;
  }
  const Matrix x = trial.Input(values, dim, 1, Type::kF32);
  CodeInPlace(trial, MakeCoding(trial, codec, dim), x);
  trial.CompareMatrices({x});
}

// Adds cases of many shapes, for a grid that accepts any number of bits and any group size.
void AddShapeCases(const GridInfo& grid, std::vector<OperationCase>& cases) {
  const auto add = [&](const char* operation, const std::string& shape, auto... call) {
    AddCase(cases, operation, fmt::format("{} {}", grid.name, shape), Accuracy::kExact, call...);
  };
  for (auto [dim, codec] :
       {std::pair(256, Codec{.bits = 4, .group = 32}),
        {80, {.bits = 1, .group = 15}},
        {7, {.bits = 3, .group = 2}},
        {kLargestHead, {.bits = 3, .group = 24}},
        {96, {.bits = 8, .group = 128}},
        {192, {.bits = 2, .group = 128, .outliers = 2, .boost = 0.3, .boost_bits = 3}}}) {
    codec.grid = grid.name;
    add("CodeRows", fmt::format("{} bits {}", codec.bits, dim), CodeRows, codec, dim);
  }
  for (ColumnShape shape : {ColumnShape{1, 9, 7, {.bits = 4, .group = 1}},
                            {32, 3, 256, {.bits = 2, .group = 32}},
                            {15, 5, 37, {.bits = 3, .group = 15, .outliers = 1}},
                            {50, 2, 19, {.bits = 1, .group = 16}},
                            {300, 2, 21, {.bits = 8, .group = 300, .outliers = 3}}}) {
    shape.codec.grid = grid.name;
    add("CodeColumns", fmt::format("block {}", shape.block), CodeColumns, shape);
  }
  for (LedgerShape shape :
       {LedgerShape{70, 256, 64, {.bits = 2, .group = 32}},
        {300, 7, 1, {.bits = 3, .group = 2}},
        {40, 80, 5, {.bits = 2, .group = 15, .outliers = 2, .boost = 0.3, .boost_bits = 3}},
        {7, kLargestHead, 2, {.bits = 4, .group = 12}}}) {
    shape.codec.grid = grid.name;
    add("CodeRowsWithDebt", std::to_string(shape.dim), CodeRowsWithDebt, shape);
  }
  for (auto [dim, codec] : {std::pair(256, Codec{.bits = 2, .group = 256}),
                            {80, {.bits = 2, .group = 80, .boost = 0.1, .boost_bits = 3}}}) {
    codec.grid = grid.name;
    add("CodeRowsWithDebt", fmt::format("ties {}", dim), CodeTies, codec, dim);
  }
}

// Adds one small case per operation, for a grid that AddShapeCases() cannot test at every shape.
void AddFormatCases(const GridInfo& grid, std::vector<OperationCase>& cases) {
  using enum Accuracy;
  const Codec plain{.grid = std::string(grid.name),
                    .bits = grid.bits > 0 ? grid.bits : 3,
                    .group = grid.group > 0 ? grid.group : 24};
  ColumnShape columns{plain.group, 2, 9, plain};
  columns.codec.outliers = 2;
  const LedgerShape ledger{10, 64, 3, plain};
  AddCase(cases, "CodeRows", plain.grid, kExact, CodeExtremeRows, plain, 96);
  AddCase(cases, "CodeColumns", plain.grid, kExact, CodeColumns, columns);
  AddCase(cases, "CodeRowsWithDebt", plain.grid, kExact, CodeRowsWithDebt, ledger);
}

}  // namespace

void AddQuantizerCases(std::vector<OperationCase>& cases) {
  using enum Accuracy;
  for (const int dim : {2, 7, 64, 80, 96, 192, 256, kLargestHead}) {
    AddCase(cases, "CodeRows", fmt::format("rotation {}", dim), kExact, Rotate, dim);
  }
  for (const auto& [dim, width] : {std::pair(256, 256), {80, 4}, {192, 32}}) {
    const std::string variant = fmt::format("rotated {} by {}", dim, width);
    AddCase(cases, "CodeRows", variant + " to fp32", kExact, CodeRotated, dim, width, Type::kF32);
    AddCase(cases, "CodeRows", variant, kRounded, CodeRotated, dim, width, std::nullopt);
  }
  for (const GridInfo& grid : Grids()) {
    const bool any_shape = grid.bits == 0 && !HasLevels(grid.name);
    (any_shape ? AddShapeCases : AddFormatCases)(grid, cases);
  }
  for (const DictionaryShape shape : {DictionaryShape{2, 70, 64, 32, 2},
                                      {8, 33, 30, 5, 1},
                                      {16, 19, 96, 96, 4},
                                      {64, 19, 256, 32, 3},
                                      {93, 9, 45, 15, 8},
                                      {4096, 7, 16, 8, 2}}) {
    const std::string variant = fmt::format("{} entries", shape.entries);
    AddCase(cases, "ChooseEntries", variant, kExact, SearchDictionary, shape, false);
    AddCase(cases, "CodeRows", variant, kExact, SearchDictionary, shape, true);
  }
  AddCase(cases, "CodeBalanced", "by token", kExact, CodeBalanced, 24, 136, false);
  AddCase(cases, "CodeBalanced", "by channel", kExact, CodeBalanced, 24, 136, true);
}

}  // namespace kvlab
