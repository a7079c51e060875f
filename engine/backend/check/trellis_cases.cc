#include <fmt/format.h>

#include "engine/backend/check/trial.h"
#include "engine/quant/row_layout.h"

namespace kvlab {
namespace {

// Quantizes rows to bytes, and decodes them too if `unpack` is set. The columns' codes have from
// `widest` bits down to 0. Some rows are too small or too large for any scale, and one is all 0.
void PackAndUnpack(Trial& trial, bool unpack, int rows, int dim, int widest, int means,
                   bool trellis) {
  std::vector<int> widths(dim);
  std::vector<double> weights(dim);
  for (int j = 0; j < dim / 8 * 8; ++j) {
    widths[j] = std::max(widest - j / 8 * (widest + 1) / (dim / 8), 0);
    weights[j] = 1.0 / (1 + j);
  }
  const RowLayout layout(widths, weights, means, trellis, /*signs=*/means > 0);
  std::vector<float> values = trial.Values(rows * dim);
  for (int i = 0; i < rows * dim; ++i)
    values[i] *= i / dim == 1 ? 0 : std::ldexp(1.0F, i / dim % 13 - 6);
  const int size = rows * layout.format.row_bytes + 1;  // The last byte catches an overrun.
  PackedRows call{layout.format, 4'000'000, trial.Array(std::vector<uint8_t>(size, 0xA5)),
                  trial.Array(trial.UnevenGroups(rows, std::max(means, 1))),
                  trial.Array(std::vector<uint8_t>(rows * dim))};
  call.format.columns = trial.Array(layout.columns);
  call.format.scales = trial.Array(layout.scales);
  trial.backend().PackRows(call, trial.Input(values, dim, dim % 3, Type::kF32));
  const std::vector<uint8_t> bytes = DownloadAll(trial.backend(), call.bytes, size);
  trial.Compare({size, {bytes.begin(), bytes.end()}});
  if (!unpack) return;
  const Matrix decoded = trial.Blank(rows, dim, dim % 5, Type::kF32);
  trial.CompareIndices(rows, [&](int32_t* numbers) {
    call.means = numbers;
    trial.backend().UnpackRows(call, decoded);
  });
  trial.CompareMatrices({decoded});
}

}  // namespace

void AddTrellisCases(std::vector<OperationCase>& cases) {
  const auto add = [&](int rows, int dim, int widest, int means, bool trellis) {
    const std::string variant = fmt::format("{} {} {} {} {}", rows, dim, widest, means, trellis);
    for (const bool unpack : {false, true}) {
      AddCase(cases, unpack ? "UnpackRows" : "PackRows", variant, Accuracy::kExact, PackAndUnpack,
              unpack, rows, dim, widest, means, trellis);
    }
  };
  add(1, 8, 1, 0, true);
  add(131, 64, 4, 16, true);
  add(70, 83, 8, 1, false);
  add(33, 512, 8, 32, true);
}

}  // namespace kvlab
