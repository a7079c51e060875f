#include <fmt/core.h>

#include <algorithm>

#include "common/quantizer/bits.h"
#include "engine/backend/check/trial.h"
#include "engine/quant/half.h"

namespace kvlab {
namespace {

constexpr int kKeyGroups = 10;

// Few, long coding groups, whose extremes a backend may search for in parallel. Each key group
// starts with no debt, so its first token keeps its ties: the largest magnitude comes many times,
// with both signs. Token 0 is zero and token 1 constant.
void CodeTies(Trial& trial, const Codec& codec, int dim) {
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
  trial.Compare(x);
  trial.Compare(debts);
}

}  // namespace

void AddLedgerTieCases(std::vector<OperationCase>& cases) {
  for (const GridInfo& grid : Grids()) {
    if (!TakesAnySettings(grid)) continue;
    for (auto [dim, codec] : {std::pair(256, Codec{.bits = 2, .group = 256}),
                              {80, {.bits = 2, .group = 80, .boost = 0.1, .boost_bits = 3}}}) {
      codec.grid = grid.name;
      cases.push_back({"CodeRowsWithDebt", fmt::format("{} ties {}", grid.name, dim),
                       Accuracy::kExact,
                       [codec = codec, dim = dim](Trial& trial) { CodeTies(trial, codec, dim); }});
    }
  }
}

}  // namespace kvlab
