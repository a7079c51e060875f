// Uses k-means to fit two kinds of table: dictionaries of quantization scales, and centroids of
// keys. In each round the device assigns points to clusters, and the host recomputes the centres.
// An empty cluster keeps its old centre.

#include "engine/cache/head_basis.h"
#include "engine/fit/calibration.h"
#include "engine/quant/grids/signed.h"
#include "engine/quant/half.h"

namespace kvlab {
namespace {

constexpr int kRounds = 10;

// Computes the scale that the `signed` grid would give each group of `values`, and returns evenly
// spaced quantiles of those scales as the initial dictionary.
std::vector<float> StartingDictionary(const std::vector<float>& values, int group,
                                      const Codec& codec) {
  std::vector<float> scales;
  for (size_t first = 0; first < values.size(); first += group) {
    scales.push_back(SignedGrid(Group(&values[first], group, 1, 0), {codec.bits}).step());
  }
  std::ranges::sort(scales);
  std::vector<float> entries(size_t{1} << codec.dictionary_bits);
  for (size_t i = 0; i < entries.size(); ++i)
    entries[i] = scales[(2 * i + 1) * scales.size() / (2 * entries.size())];
  return entries;
}

// Sets each dictionary entry to the scale that minimizes the squared error of the groups using it.
void RefitEntries(const std::vector<float>& values, const std::vector<int32_t>& chosen, int bits,
                  std::vector<float>& entries) {
  const size_t group = values.size() / chosen.size();
  std::vector<double> products(entries.size());
  std::vector<double> squares(entries.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    const SignedGrid grid(entries[chosen[i]], bits);
    double product = 0;
    double square = 0;
#pragma omp simd reduction(+ : product, square)
    for (size_t j = i * group; j < (i + 1) * group; ++j) {
      const double code = grid.Code(values[j]);
      product += code * values[j];
      square += code * code;
    }
    products[chosen[i]] += product;
    squares[chosen[i]] += square;
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    if (squares[i] > 0) entries[i] = RoundToFp16(static_cast<float>(products[i] / squares[i]));
  }
}

// Moves each of `centroids`, [count, dim], to the mean of the `keys`, [tokens, dim], that chose it.
void MoveCentroids(const float* keys, const std::vector<int32_t>& chosen, int64_t dim,
                   std::vector<float>& centroids) {
  std::vector<double> sums(centroids.size());
  std::vector<double> members(centroids.size() / dim);
  for (const int32_t centroid : chosen) {
    ++members[centroid];
    for (int64_t i = 0; i < dim; ++i) sums[centroid * dim + i] += *keys++;
  }
  for (size_t i = 0; i < centroids.size(); ++i) {
    if (members[i / dim] > 0) centroids[i] = static_cast<float>(sums[i] / members[i / dim]);
  }
}

}  // namespace

FitStep DictionaryFit(Arena& arena, const AttentionShape& shape, const CodecUse& use) {
  const Codec& codec = use.codec;
  const int dim = shape.width(use.side);
  const std::vector<GroupExtent> extents = GroupLayout(codec, dim);
  const auto groups = static_cast<int>(extents.size());
  const int size = 1 << codec.dictionary_bits;
  const Matrix vectors = arena.TakeMatrix(Type::kF32, shape.kv_heads * shape.length, dim);
  auto* const chosen = arena.Take<int32_t>(vectors.rows * groups);
  auto* const device_extents = arena.Take<GroupExtent>(groups);
  auto* const dictionary = arena.Take<float>(size);
  const HeadBasis basis(arena, codec, shape.tile, dim);
  return [=, &use](const LayerView& layer, const FittedCodec& /*so_far*/) {
    Backend& backend = layer.backend();
    const Heads& exact = layer.cache.part(use.side).vectors;
    backend.Convert(exact, 1, AsStackedHeads(vectors, exact.heads));
    // The `dictionary` grid allows only bases that are the same for every head.
    basis.BeginHead(backend, {}, 0);
    for (const TokenRange& tile : Tiles({0, vectors.rows}, layer.shape().tile))
      basis.Enter(backend, vectors.Rows(tile.begin, tile.size()));
    const std::vector<float> values = DownloadFloats(backend, vectors);
    // With the `dictionary` grid all groups have the same size, so the first gives that size.
    std::vector<float> entries = StartingDictionary(values, extents[0].end, use.codec);
    UploadAll(backend, extents, device_extents);
    const Coding coding{GridIndex(kDictionaryGrid), 0, device_extents, groups, dictionary, size};
    for (int round = 0; round < kRounds; ++round) {
      layer.device().keep_alive();
      UploadAll(backend, entries, dictionary);
      backend.ChooseEntries(coding, vectors, chosen);
      RefitEntries(values, DownloadAll(backend, chosen, vectors.rows * groups), use.codec.bits,
                   entries);
    }
    return entries;
  };
}

// Each KV head has its own centroids, which start at the keys of evenly spaced tokens.
FitStep CentroidFit(Arena& arena, const AttentionShape& shape, const CodecUse& use) {
  const Matrix keys = arena.TakeMatrix(Type::kF32, shape.length, shape.width(Side::kKeys));
  const Matrix on_device = arena.TakeMatrix(Type::kF32, use.codec.ledger_groups, keys.cols);
  auto* const chosen = arena.Take<int32_t>(keys.rows);
  return [=](const LayerView& layer, const FittedCodec& /*so_far*/) {
    Backend& backend = layer.backend();
    std::vector<float> all;
    for (int head = 0; head < layer.shape().kv_heads; ++head) {
      const std::vector<float> values = DownloadFloats(
          backend, ConvertInto(backend, layer.cache.part(Side::kKeys).vectors.Head(head), keys));
      std::vector<float> centroids;
      for (int64_t i = 0; i < on_device.rows; ++i) {
        const float* start = &values[i * keys.rows / on_device.rows * keys.cols];
        centroids.insert(centroids.end(), start, start + keys.cols);
      }
      for (int round = 0; round < kRounds; ++round) {
        layer.device().keep_alive();
        UploadAll(backend, centroids, on_device.Row(0));
        backend.NearestCentroids(keys, on_device, chosen);
        MoveCentroids(values.data(), DownloadAll(backend, chosen, keys.rows), keys.cols, centroids);
      }
      all.insert(all.end(), centroids.begin(), centroids.end());
    }
    return all;
  };
}

}  // namespace kvlab
