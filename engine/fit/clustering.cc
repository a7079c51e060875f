#include "engine/fit/clustering.h"

#include <algorithm>

#include "engine/quant/grids/signed.h"
#include "engine/quant/half.h"

namespace kvlab {
namespace {

constexpr int kRounds = 10;

// Evenly spaced quantiles of the signed grid's scales.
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

// Moves each entry to the least-squares scale of the groups that chose it.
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

// `keys` is [tokens, dim] and `centroids` [count, dim]. One that has no key stays.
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

Clusterer::Clusterer(Arena& arena, const AttentionShape& shape, const Codec& codec)
    : codec_(codec),
      extents_(GroupLayout(codec, shape.head_dim)),
      vectors_(arena.TakeMatrix(Type::kF32, shape.kv_heads * shape.length, shape.head_dim)),
      chosen_(arena.Take<int32_t>(vectors_.rows * std::ssize(extents_))),
      device_extents_(arena.Take<GroupExtent>(std::ssize(extents_))),
      dictionary_(arena.Take<float>(1 << codec.dictionary_bits)),
      centroids_(arena.TakeMatrix(Type::kF32, codec.ledger_groups, shape.head_dim)),
      tile_(shape.tile),
      basis_(arena, codec, tile_, shape.head_dim) {}

std::vector<float> Clusterer::Load(Backend& backend, const Heads& cache, bool in_basis) const {
  backend.Convert(cache, 1, AsStackedHeads(vectors_, cache.heads));
  if (in_basis) {
    basis_.BeginHead(backend, {}, 0);
    for (const TokenRange& tile : Tiles({0, vectors_.rows}, tile_)) {
      basis_.Enter(backend, vectors_.Rows(tile.begin, tile.size()));
    }
  }
  return DownloadAll(backend, vectors_.Row(0), vectors_.rows * vectors_.cols);
}

std::vector<float> Clusterer::FitDictionary(const Workspace& workspace, const Heads& cache) const {
  Backend& backend = workspace.backend();
  const std::vector<float> values = Load(backend, cache, /*in_basis=*/true);
  // A dictionary's groups are of one size, so they tile `values`.
  std::vector<float> entries = StartingDictionary(values, extents_[0].end, codec_);
  UploadAll(backend, extents_, device_extents_);
  const Coding coding{
      GridIndex(kDictionaryGrid),        0,           device_extents_,
      static_cast<int>(extents_.size()), dictionary_, static_cast<int>(entries.size())};
  for (int round = 0; round < kRounds; ++round) {
    workspace.KeepAlive();
    UploadAll(backend, entries, dictionary_);
    backend.ChooseEntries(coding, vectors_, chosen_);
    RefitEntries(values, DownloadAll(backend, chosen_, vectors_.rows * coding.group_count),
                 codec_.bits, entries);
  }
  return entries;
}

std::vector<float> Clusterer::FitCentroids(const Workspace& workspace, const Heads& keys) const {
  Backend& backend = workspace.backend();
  const std::vector<float> values = Load(backend, keys, /*in_basis=*/false);
  std::vector<float> all;
  for (int head = 0; head < keys.heads; ++head) {
    const float* head_keys = &values[head * keys.tokens * keys.dim];
    std::vector<float> centroids;
    for (int64_t i = 0; i < centroids_.rows; ++i) {
      const float* start = head_keys + i * keys.tokens / centroids_.rows * keys.dim;
      centroids.insert(centroids.end(), start, start + keys.dim);
    }
    for (int round = 0; round < kRounds; ++round) {
      workspace.KeepAlive();
      UploadAll(backend, centroids, centroids_.Row(0));
      backend.NearestCentroids(vectors_.Rows(head * keys.tokens, keys.tokens), centroids_, chosen_);
      MoveCentroids(head_keys, DownloadAll(backend, chosen_, keys.tokens), keys.dim, centroids);
    }
    all.insert(all.end(), centroids.begin(), centroids.end());
  }
  return all;
}

}  // namespace kvlab
