// Fits the levels of the `kmeans` grid. Cached numbers are added to a histogram in batches, and
// k-means runs on the histogram, so memory does not grow with the calibration text.

#include <numeric>

#include "engine/cache/cache_coder.h"
#include "engine/fit/calibration.h"
#include "engine/quant/grids/kmeans.h"

namespace kvlab {
namespace {

constexpr int kBins = 1 << 16;
constexpr int kMostRounds = 50;

// One bin of a histogram that divides [-1, 1] into kBins equal intervals.
struct Bin {
  int64_t count = 0;
  double sum = 0;

  double mean() const { return sum / static_cast<double>(count); }
};

void AddGroup(const Group& group, int bits, std::vector<Bin>& bins) {
  const KmeansGrid grid(group, {bits});
  for (int i = 0; i < group.size(); ++i) {
    if (group.IsOutlier(i)) continue;
    const double unit = grid.Unit(group[i]);
    Bin& bin = bins[std::min(static_cast<int>((unit + 1) / 2 * kBins), kBins - 1)];
    ++bin.count;
    bin.sum += unit;
  }
}

// Adds `x`, [tokens, dim], to the histogram. If the codec's groups run across tokens, the last
// tokens are skipped when they do not fill a group.
void AddTile(const std::vector<float>& x, int dim, const Codec& codec, std::vector<Bin>& bins) {
  const int64_t rows = std::ssize(x) / dim;
  if (codec.axis == Axis::kChannel) {
    for (int64_t first = 0; first + codec.group <= rows; first += codec.group) {
      for (int i = 0; i < dim; ++i) {
        AddGroup({&x[first * dim + i], codec.group, dim, codec.outliers}, codec.bits, bins);
      }
    }
    return;
  }
  const std::vector<GroupExtent> extents = GroupLayout(codec, dim);
  for (int64_t row = 0; row < rows; ++row) {
    for (const auto& [begin, end, bits] : extents) {
      AddGroup({&x[row * dim + begin], end - begin, 1, codec.outliers}, bits, bins);
    }
  }
}

// Returns `count` evenly spaced quantiles of the histogram. `bins` must contain no empty bin.
std::vector<double> Quantiles(const std::vector<Bin>& bins, int64_t count) {
  const int64_t total = std::transform_reduce(bins.begin(), bins.end(), int64_t{0}, std::plus(),
                                              [](const Bin& bin) { return bin.count; });
  std::vector<double> levels(count);
  auto bin = bins.begin();
  int64_t before = 0;
  for (int64_t i = 0; i < count; ++i) {
    while (before + bin->count <= (2 * i + 1) * total / (2 * count)) before += (bin++)->count;
    levels[i] = bin->mean();
  }
  return levels;
}

// Runs one round of Lloyd's algorithm on `bins`, none of which may be empty. A level to which no
// bin is assigned does not move, so the levels stay sorted.
std::vector<double> MoveLevels(const std::vector<Bin>& bins, const std::vector<double>& levels) {
  std::vector<double> moved = levels;
  auto bin = bins.begin();
  for (size_t i = 0; i < levels.size(); ++i) {
    const double edge = i + 1 < levels.size() ? (levels[i] + levels[i + 1]) / 2 : 2;
    Bin cell;
    for (; bin != bins.end() && bin->mean() <= edge; ++bin) {
      cell = {cell.count + bin->count, cell.sum + bin->sum};
    }
    if (cell.count > 0) moved[i] = cell.mean();
  }
  return moved;
}

}  // namespace

FitStep LevelFit(Arena& arena, const AttentionShape& shape, const CodecUse& use) {
  const int dim = shape.width(use.side);
  const Matrix rows = arena.TakeMatrix(Type::kF32, TokensAtATime(shape, use.codec), dim);
  const HeadBasis basis(arena, use.codec, rows.rows, dim);
  return [=, &use](const LayerView& layer, const FittedCodec& so_far) {
    Backend& backend = layer.backend();
    const Heads& exact = layer.cache.part(use.side).vectors;
    std::vector<Bin> bins(kBins);
    for (int head = 0; head < exact.heads; ++head) {
      basis.BeginHead(backend, so_far.basis, head);
      for (const TokenRange& tile : Tiles({0, exact.tokens}, rows.rows)) {
        const Matrix x = ConvertInto(backend, HeadRows(exact, head, tile), rows);
        basis.Enter(backend, x);
        AddTile(DownloadFloats(backend, x), dim, use.codec, bins);
        layer.device().keep_alive();
      }
    }
    std::erase_if(bins, [](const Bin& bin) { return bin.count == 0; });
    if (bins.empty()) {
      Refuse(
          "the calibration's {} tokens are too few to fill a group of {}, so grid \"kmeans\" has "
          "nothing to fit",
          exact.tokens, use.codec.group);
    }
    std::vector<double> levels = Quantiles(bins, int64_t{1} << use.codec.bits);
    for (int round = 0; round < kMostRounds; ++round) levels = MoveLevels(bins, levels);
    return std::vector<float>(levels.begin(), levels.end());
  };
}

}  // namespace kvlab
