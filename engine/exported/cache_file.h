#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"
#include "engine/cache/fitted.h"

namespace kvlab {

// The version of the file format that this release writes. It also reads all earlier versions.
// docs/reference/commands.md describes the format.
inline constexpr int kCacheFileVersion = 1;

// How one layer's cache is stored. The arrays are indexed by Side.
struct ExportedLayer {
  CacheShape shape;
  int query_heads = 0;
  std::array<Quantizer, 2> quantizers;
  std::array<FittedQuantizer, 2> fitted;  // The keys' entry always has `rope_frequencies`.
  std::optional<Eviction> eviction;
  std::vector<int> read_by;  // The later layers that attend over this cache, in order.
};

// The contents of a file that `kvctl export` wrote, which is all that is needed to run a cache.
struct CacheFile {
  std::vector<ExportedLayer> layers;
  int64_t longest = 0;      // The most tokens that a sequence may have.
  std::string description;  // The file's JSON, which also has the model and the measured figures.
};

// Refuses a file that is damaged, is from a later release, or has a layer that cannot be run.
CacheFile ReadCacheFile(const std::filesystem::path& file);

// Like ReadCacheFile(), for a file's contents. `name` is the file's name in errors.
CacheFile DecodeCacheFile(std::string_view contents, const std::string& name);

// Returns the bytes of the file for `cache`, without checking that the cache is valid.
// `cache.description` must be a JSON object. The file stores that object with its `version`,
// `longest` and `layers` set.
std::string EncodeCacheFile(const CacheFile& cache);

// Whether the file begins as an exported cache does. It may still be damaged.
bool IsCacheFile(const std::filesystem::path& file);

}  // namespace kvlab
