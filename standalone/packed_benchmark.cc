#include "standalone/packed_benchmark.h"

#include <chrono>
#include <random>

#include "engine/backend/host_memory.h"
#include "engine/cache/attention_shape.h"
#include "engine/packed/packed_cache.h"
#include "standalone/random_cache.h"
#include "standalone/random_model.h"

namespace kvlab {
namespace {

constexpr int64_t kAppendedAtOnce = 2048;
constexpr int64_t kTimedTokens = 15;

CacheFile BenchmarkFile(const PackedBenchmarkOptions& options) {
  if (!options.file.empty()) return ReadCacheFile(options.file);
  const ModelConfig config = Qwen35Shape(options.scale);
  CacheFile file{.longest = kMaxSpanTokens};
  for (const CacheShape& shape : CachesOf(config)) {
    const AttentionSpec& spec = config.attention(shape.layer);
    file.layers.push_back(RandomLayer(shape, spec.heads,
                                      static_cast<int>(spec.rope.frequencies.size()),
                                      PresetQuantizer(options.preset, Side::kKeys),
                                      PresetQuantizer(options.preset, Side::kValues)));
  }
  return file;
}

// Returns the seconds that `work` takes, including the wait for the device to finish the operations
// that `work` has queued.
double SecondsOf(Backend& backend, const void* on_device, const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  DownloadAll(backend, static_cast<const char*>(on_device), 1);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double MedianOf(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

void RunPackedBenchmark(Backend& backend, const PackedBenchmarkOptions& options) {
  const CacheFile file = BenchmarkFile(options);
  const Type type = backend.traits().type;
  PackedCache cache(backend, file, type);
  int64_t width = 0;
  for (const ExportedLayer& layer : file.layers)
    width = std::max(width, int64_t{layer.query_heads} * layer.shape.key_dim);
  const Buffer buffer =
      backend.Allocate((kAppendedAtOnce + 1) * width * SizeOf(type), Place::kDevice);
  const Matrix all{buffer.get(), type, kAppendedAtOnce + 1, width, width};
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> numbers(all.rows * width);
  std::ranges::generate(numbers, [&] { return normal(random); });
  UploadFloats(backend, numbers, all);
  const auto vectors = [&](int64_t first, int64_t count, int heads, int dim) {
    return AsHeads(all.Rows(first, count).Cols(0, int64_t{heads} * dim), heads);
  };
  const auto append = [&](int64_t count) {
    for (const ExportedLayer& layer : file.layers) {
      const Heads tokens = vectors(0, count, layer.shape.heads, layer.shape.key_dim);
      cache.Append(0, layer.shape.layer, tokens, tokens);
      cache.Trim(0, layer.shape.layer);
    }
  };
  const auto attend = [&] {
    for (const ExportedLayer& layer : file.layers) {
      const int dim = layer.shape.key_dim;
      cache.Attend(0, layer.shape.layer, vectors(1, 1, layer.query_heads, dim), AttentionScale(dim),
                   nullptr, vectors(kAppendedAtOnce, 1, layer.query_heads, dim));
    }
  };

  ResetPeakResidentBytes();
  const int64_t resident_before = PeakResidentBytes();
  const int64_t free_before = backend.FreeBytes();
  const double fill = SecondsOf(backend, all.data, [&] {
    for (const TokenRange& piece : Tiles({kTimedTokens, options.tokens}, kAppendedAtOnce))
      append(piece.size());
  });
  std::vector<double> appends;
  std::vector<double> attends;
  for (int64_t i = 0; i < kTimedTokens; ++i) {
    appends.push_back(SecondsOf(backend, all.data, [&] { append(1); }));
    attends.push_back(SecondsOf(backend, all.data, attend));
  }
  for (const float x : DownloadFloats(backend, all.Rows(kAppendedAtOnce, 1))) {
    if (!std::isfinite(x)) Fail(ErrorKind::kInternal, "attention gave NaN or infinity");
  }
  const int64_t grown = backend.traits().discrete ? free_before - backend.FreeBytes()
                                                  : PeakResidentBytes() - resident_before;
  const PackedCache::Sizes sizes = cache.Bytes();
  fmt::print(
      "tokens\ttoken_bytes\tpage_bytes\tmeasured_growth\ttable_bytes\tscratch_bytes\t"
      "peak_host_bytes\tfill_seconds\tappend_ms\tattend_ms\tdevice\n"
      "{}\t{}\t{}\t{}\t{}\t{}\t{}\t{:.2f}\t{:.3f}\t{:.3f}\t{}\n",
      options.tokens, sizes.tokens, sizes.pages, grown, sizes.tables, sizes.scratch,
      PeakResidentBytes(), fill, 1e3 * MedianOf(appends), 1e3 * MedianOf(attends), backend.Name());
}

}  // namespace kvlab
