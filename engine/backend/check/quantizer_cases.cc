#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/quantizer/bits.h"
#include "engine/backend/check/trial.h"
#include "engine/quant/half.h"

namespace kvlab {
namespace {

constexpr int kLargestHead = 4096;

// The first vectors are the awkward ones: zero, constant, past fp16's range, below its normal
// range, and full of ties.
std::vector<float> AwkwardValues(Trial& trial, int vectors, int dim) {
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
  return trial.Input(AwkwardValues(trial, vectors, dim), dim, dim % 3, Type::kF32);
}

// Entry 3 is zero, and the last repeats the first, so that the two tie.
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

void CodeRows(Trial& trial, const Codec& codec, int dim) {
  const Coding coding = MakeCoding(trial, codec, dim);
  const Matrix x = Vectors(trial, dim < kLargestHead ? 70 : 7, dim);
  trial.backend().CodeRows(coding, x);
  trial.Compare(x);
}

struct ColumnShape {
  int block;
  int blocks;
  int cols;
  Codec codec;
};

// The first columns are the awkward vectors.
void CodeColumns(Trial& trial, const ColumnShape& shape) {
  const int rows = shape.block * shape.blocks;
  const std::vector<float> columns = AwkwardValues(trial, shape.cols, rows);
  std::vector<float> values(columns.size());
  for (int i = 0; i < rows * shape.cols; ++i) {
    values[i] = columns[i % shape.cols * rows + i / shape.cols];
  }
  const Matrix x = trial.Input(values, shape.cols, shape.cols % 3, Type::kF32);
  trial.backend().CodeColumns(MakeCoding(trial, shape.codec, shape.block), shape.block, x);
  trial.Compare(x);
}

// The first tile has the awkward vectors.
void CodeBalanced(Trial& trial, int tokens, int dim, bool by_channel) {
  constexpr int kTiles = 2;
  const Coding coding =
      MakeCoding(trial, {.grid = "zero_point", .bits = 3, .group = 256}, by_channel ? tokens : dim);
  const Matrix x = trial.Input(AwkwardValues(trial, kTiles * tokens, dim), dim, 0, Type::kF32);
  const Matrix room = trial.Blank(kTiles, Balancing::kRoomPerLine * (tokens + dim), 0, Type::kF32);
  trial.backend().CodeBalanced(coding, {x.Row(0), kTiles, tokens, dim, by_channel, room.Row(0)});
  trial.Compare(x);
}

struct LedgerShape {
  int rows;
  int dim;
  int key_groups;
  Codec codec;
};

// In two calls, the second of which inherits the debts of the first.
void CodeRowsWithDebt(Trial& trial, const LedgerShape& shape) {
  const Coding coding = MakeCoding(trial, shape.codec, shape.dim);
  const int32_t* groups = trial.Array(trial.UnevenGroups(shape.rows, shape.key_groups));
  const Matrix debts = trial.Random(shape.key_groups, shape.dim, shape.dim % 5, 0.1F, Type::kF32);
  const Matrix x = Vectors(trial, shape.rows, shape.dim);
  trial.backend().CodeRowsWithDebt(coding, groups, debts, x.Rows(0, 1));
  trial.backend().CodeRowsWithDebt(coding, groups + 1, debts, x.Rows(1, x.rows - 1));
  trial.Compare(x);
  trial.Compare(debts);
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
    trial.backend().CodeRows(coding, x);
  } else {
    trial.CompareIndices(x.rows * coding.group_count, [&](int32_t* entries) {
      trial.backend().ChooseEntries(coding, x, entries);
    });
  }
  trial.Compare(x);
}

void AddColumnCases(const GridInfo& grid, std::vector<OperationCase>& cases) {
  for (ColumnShape shape : {ColumnShape{1, 9, 7, {.bits = 4, .group = 1}},
                            {32, 3, 256, {.bits = 2, .group = 32}},
                            {15, 5, 37, {.bits = 3, .group = 15, .outliers = 1}},
                            {50, 2, 19, {.bits = 1, .group = 16}},
                            {300, 2, 21, {.bits = 8, .group = 300, .outliers = 3}}}) {
    shape.codec.grid = grid.name;
    cases.push_back({"CodeColumns", fmt::format("{} block {}", grid.name, shape.block),
                     Accuracy::kExact, [shape](Trial& trial) { CodeColumns(trial, shape); }});
  }
}

void AddLedgerCases(const GridInfo& grid, std::vector<OperationCase>& cases) {
  for (LedgerShape shape :
       {LedgerShape{70, 256, 64, {.bits = 2, .group = 32}},
        {300, 7, 1, {.bits = 3, .group = 2}},
        {40, 80, 5, {.bits = 2, .group = 15, .outliers = 2, .boost = 0.3, .boost_bits = 3}},
        {7, kLargestHead, 2, {.bits = 4, .group = 12}}}) {
    shape.codec.grid = grid.name;
    cases.push_back({"CodeRowsWithDebt", fmt::format("{} {}", grid.name, shape.dim),
                     Accuracy::kExact, [shape](Trial& trial) { CodeRowsWithDebt(trial, shape); }});
  }
}

// The awkward vectors, then subnormal values, and ones whose squares and differences overflow.
void CodeExtremeRows(Trial& trial, const Codec& codec, int dim) {
  std::vector<float> values = AwkwardValues(trial, 12, dim);
  for (int i = 0; i < dim; ++i) {
    values[5 * dim + i] *= 1e-39F;
    values[6 * dim + i] = Clamp(values[6 * dim + i], -1, 1) * 3e38F;
  }
  const Matrix x = trial.Input(values, dim, 1, Type::kF32);
  trial.backend().CodeRows(MakeCoding(trial, codec, dim), x);
  trial.Compare(x);
}

// One small case for each kernel.
void AddFormatCases(const GridInfo& grid, std::vector<OperationCase>& cases) {
  const Codec plain{.grid = std::string(grid.name),
                    .bits = grid.bits > 0 ? grid.bits : 3,
                    .group = grid.group > 0 ? grid.group : 24};
  Codec sparse = plain;
  sparse.outliers = 2;
  cases.push_back({"CodeRows", plain.grid, Accuracy::kExact,
                   [plain](Trial& trial) { CodeExtremeRows(trial, plain, 96); }});
  cases.push_back({"CodeColumns", plain.grid, Accuracy::kExact, [sparse](Trial& trial) {
                     CodeColumns(trial, {sparse.group, 2, 9, sparse});
                   }});
  cases.push_back({"CodeRowsWithDebt", plain.grid, Accuracy::kExact, [plain](Trial& trial) {
                     CodeRowsWithDebt(trial, {10, 64, 3, plain});
                   }});
}

void AddDictionaryCases(std::vector<OperationCase>& cases) {
  for (const DictionaryShape shape : {DictionaryShape{2, 70, 64, 32, 2},
                                      {8, 33, 30, 5, 1},
                                      {16, 19, 96, 96, 4},
                                      {64, 19, 256, 32, 3},
                                      {93, 9, 45, 15, 8},
                                      {4096, 7, 16, 8, 2}}) {
    for (const bool code : {false, true}) {
      cases.push_back({code ? "CodeRows" : "ChooseEntries",
                       fmt::format("{} entries", shape.entries), Accuracy::kExact,
                       [=](Trial& trial) { SearchDictionary(trial, shape, code); }});
    }
  }
}

}  // namespace

bool TakesAnySettings(const GridInfo& grid) { return grid.bits == 0 && !HasLevels(grid.name); }

void AddQuantizerCases(std::vector<OperationCase>& cases) {
  for (const int dim : {2, 7, 64, 80, 96, 192, 256, kLargestHead}) {
    cases.push_back({"Hadamard", fmt::format("{}", dim), Accuracy::kExact, [dim](Trial& trial) {
                       const Matrix x = Vectors(trial, dim < kLargestHead ? 70 : 7, dim);
                       trial.backend().Hadamard(x);
                       trial.Compare(x);
                     }});
  }
  for (const GridInfo& grid : Grids()) {
    if (!TakesAnySettings(grid)) {
      AddFormatCases(grid, cases);
      continue;
    }
    for (auto [dim, codec] :
         {std::pair(256, Codec{.bits = 4, .group = 32}),
          {80, {.bits = 1, .group = 15}},
          {7, {.bits = 3, .group = 2}},
          {kLargestHead, {.bits = 3, .group = 24}},
          {96, {.bits = 8, .group = 128}},
          {192, {.bits = 2, .group = 128, .outliers = 2, .boost = 0.3, .boost_bits = 3}}}) {
      codec.grid = grid.name;
      cases.push_back({"CodeRows", fmt::format("{} {} bits {}", grid.name, codec.bits, dim),
                       Accuracy::kExact,
                       [codec = codec, dim = dim](Trial& trial) { CodeRows(trial, codec, dim); }});
    }
    AddColumnCases(grid, cases);
    AddLedgerCases(grid, cases);
  }
  AddDictionaryCases(cases);
  for (const bool by_channel : {false, true}) {
    cases.push_back({"CodeBalanced", by_channel ? "by channel" : "by token", Accuracy::kExact,
                     [=](Trial& trial) { CodeBalanced(trial, 24, 136, by_channel); }});
  }
}

}  // namespace kvlab
