#include "client/plan/running.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "client/output/phrases.h"
#include "common/experiment/arm_bits.h"
#include "common/experiment/layers.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "engine/checkpoint/model_files.h"
#include "engine/exported/running_memory.h"

namespace kvlab {
namespace {

// These two are allowances, and were not measured. The first is for the driver, the loaded kernels
// and PyTorch's cuBLAS workspace. The second is for the gaps in PyTorch's caching allocator.
constexpr double kCudaContextBytes = 0.5 * kBytesPerGib;
constexpr double kAllocatorFactor = 1.25;

// Returns the bits that a packed cache needs for a layer's keys or values on top of what the arm's
// reading bits count.
double ExtraBits(const Arm& arm, const CacheShape& cache, Side side) {
  const auto& [codec, keep, before_rope] = QuantizerAt(arm, side, cache.layer);
  double per_channel = 0;
  // With demote = "original", a token that leaves the window of recent tokens is quantized from its
  // unquantized vector, so the cache must hold that vector too.
  if (keep.demote == Demote::kOriginal && keep.high.quantizes())
    per_channel += static_cast<double>(keep.recent + keep.block - 1) * kUnquantizedBits;
  // The dropped tokens leave a partly empty page on each side of them.
  if (EvictionAt(arm, cache.layer) && cache.window == 0)
    per_channel += 2 * kPageTokens * CodecBits(codec, cache.dim(side));
  return per_channel * cache.values(side);
}

}  // namespace

double RunningMemory::total() const {
  double bytes = 0;
  for (const RunningPart& part : kRunningParts) bytes += this->*part.bytes;
  return bytes;
}

std::string PartsText(const RunningMemory& memory) {
  std::vector<std::string> parts;
  for (const RunningPart& part : kRunningParts) {
    if (const double bytes = memory.*part.bytes; bytes > 0)
      parts.push_back(fmt::format("{} for {}", BytesText(std::llround(bytes)), part.phrase));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

RunningModel::RunningModel(ModelConfig config, Weights weights, int64_t prefill_chunk)
    : config_(std::move(config)),
      caches_(CachesOf(config_)),
      weights_(WeightsInTransformers(config_, weights)),
      prefill_chunk_(prefill_chunk) {
  if (IsLatent(caches_))
    Refuse("--card-gib estimates the memory of kvlab.Cache, which cannot run latent attention");
}

LengthLimit RunningModel::Positions() const {
  int64_t positions = config_.max_positions;
  if (config_.dual_chunk_from > 0) positions = std::min(positions, config_.dual_chunk_from);
  if (positions > kMaxSpanTokens) return {kMaxSpanTokens, "kvlab"};
  return {positions, "positions"};
}

// A packed cache allocates memory in pages of tokens. Returns the bytes of the unused room in those
// pages, plus those of the temporary copies that layers hold while they read a piece of the prompt.
// Every number is counted at 16 bits, so that the result holds for any arm that a search may find.
double RunningModel::SparePageBytes() const {
  double numbers = 0;
  double shared = 0;
  double widest = 0;
  for (const CacheShape& cache : caches_) {
    const double width = StoredValues({cache}, 1);
    // The last page is partly empty, and under a sliding window so is the first. High-precision
    // tokens have their own pages, of which three are partly empty: one for the sinks, and one at
    // each end of the window of recent tokens.
    const int64_t empty = (cache.window > 0 ? 2 : 1) * kPageTokens + 3 * kHighPageTokens;
    numbers += width * static_cast<double>(empty);
    if (config_.attention(cache.layer).shares_kv) {
      shared += width;
    } else {
      widest = std::max(widest, width);
    }
  }
  // While a layer reads a piece of the prompt, it holds a quantized and a high-precision copy of
  // each of the piece's tokens. Only one layer does so at a time, except that a layer whose cache
  // later layers share keeps its copies until those layers have run.
  numbers += 2 * (widest + shared) * static_cast<double>(prefill_chunk_);
  return numbers * kUnquantizedBits / 8;
}

double RunningModel::ScratchBytes() const {
  int64_t heads = 0;
  int64_t query_width = 0;
  int64_t cache_width = 0;
  for (const CacheShape& cache : caches_) {
    const int64_t own = config_.attention(cache.layer).heads;
    heads = std::max(heads, own);
    query_width = std::max(query_width, own * cache.key_dim);
    cache_width = std::max<int64_t>(cache_width, cache.values(Side::kKeys));
  }
  return static_cast<double>(BytesOf<PackedScratch>(/*gpu=*/true, heads, query_width, cache_width) +
                             kPackedDeviceScratch + kBlasWorkspaceBytes);
}

RunningMemory RunningModel::MemoryFor(const Arm& arm, int64_t tokens) const {
  const Bits bits = ExpectedArmBits(arm, caches_, {tokens, tokens}).value();
  double cache_bits = bits.reading * StoredValues(caches_, tokens);
  for (const CacheShape& cache : caches_) {
    for (const Side side : {Side::kKeys, Side::kValues}) cache_bits += ExtraBits(arm, cache, side);
  }
  const double number = weights_.number_bytes;
  const double tensors = ActivationBytes(config_, number, prefill_chunk_, tokens);
  return RunningMemory{.cache = cache_bits / 8,
                       .tables = static_cast<double>(TableBytes(arm, caches_)),
                       .activations = kAllocatorFactor * (tensors + weights_.dequantized_bytes),
                       .weights = weights_.bytes,
                       .recurrent_state = RecurrentStateBytes(config_, number),
                       .spare_pages = SparePageBytes(),
                       .scratch = ScratchBytes(),
                       .cuda_context = kCudaContextBytes};
}

std::vector<std::string> RunningModel::Assumptions() const {
  std::vector<std::string> lines = weights_.notes;
  lines.insert(lines.begin(),
               fmt::format("This is an estimate for one sequence in transformers, with the text "
                           "model's weights in {} and prefill_chunk_size={}",
                           weights_.format, prefill_chunk_));
  return lines;
}

RunningModel ReadRunningModel(const ModelSpec& spec, int64_t prefill_chunk) {
  try {
    return {LocateModel(spec, {}, ModelPart::kConfig).checkpoint->ReadConfig(spec.rope),
            spec.weights, prefill_chunk};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kNotHere) throw;
    Refuse("--card-gib needs the model's config.json on this machine: {}", error.what());
  }
}

}  // namespace kvlab
