#pragma once

#include <array>
#include <optional>
#include <vector>

#include "common/experiment/experiment.h"
#include "engine/cache/cache_coder.h"

namespace kvlab {

// How one layer's cache is compressed.
struct CacheFormat {
  std::vector<Quantizer> quantizers;  // The keys' quantizer, then the values'.
  std::optional<Eviction> eviction;

  // The members below may be left empty when calling LayerCache::BytesToCompress().
  std::vector<FittedQuantizer> fitted;  // The arrays that were fitted for each quantizer.
  SpanSize span;                        // The span's size, and how many tokens to evict.
  ScoreByScript score_by_script;        // Used if a Python script chooses what to evict.
  // An optional place to save the attention sums by which `keep.attended` ranks tokens. If the
  // vector is already filled, it is used and the sums are not computed again. Two formats may share
  // it only if they rank tokens in the same way and have the same keys.
  std::vector<double>* received = nullptr;
};

// One layer's KV cache. Append() fills it, Compress() compresses it, and CacheView's methods read
// it. Calling these in the wrong order fails with ErrorKind::kInternal.
//
// Compression is simulated: vectors are quantized and stored dequantized, and Bytes() gives the
// size that their codes would have. Compression is separate from Append() because Python quantizers
// and rankings of tokens by attention need to read the whole span.
class LayerCache : public CacheView {
 public:
  // These return the bytes that the constructor and Compress(), respectively, allocate from their
  // arenas. Both allocations must stay valid for as long as the cache is read. `borrowed` is for a
  // cache that borrows its tokens from another, whose shape is then `shape`.
  static int64_t BytesToHold(const AttentionShape& shape);
  static int64_t BytesToCompress(const AttentionShape& shape, const CacheFormat& format,
                                 bool borrowed = false);

  // Makes an empty cache with room for `shape.length` tokens, starting at position `first`.
  LayerCache(const DeviceContext& device, Arena arena, const AttentionShape& shape,
             int64_t first = 0);
  // Makes a full cache that borrows some of the tokens of `exact`, an uncompressed cache that
  // starts at position 0. It reads them where they are, and never changes them.
  LayerCache(const CacheView& exact, const TokenRange& tokens);
  LayerCache(const LayerCache&) = delete;
  LayerCache& operator=(const LayerCache&) = delete;

  // Lengthens the cache by `tokens`, and returns where the caller must then write their keys (after
  // RoPE) and their values. Each is [tokens, kv_heads, width].
  std::pair<Heads, Heads> Append(int64_t tokens);

  // Quantizes the cache, restores the tokens that stay precise, and evicts. The cache must
  // be full. Tokens before position `counted_from` are left out of the recorded quantization error.
  void Compress(const CacheFormat& format, const Projections& projections, Arena arena,
                int64_t counted_from = 0);

  // Gives a compressed cache the windows and sinks of `format`, without quantizing it again. The
  // arena must be the one that Compress() got. Pinned tokens cannot be unpinned, so `format` must
  // pin them all. It must otherwise be the same as before, and must not evict.
  void KeepInstead(const CacheFormat& format, const Projections& projections, Arena arena);

  // Shortens the cache to its first `tokens` tokens and undoes eviction. Fails if it was quantized.
  void Truncate(int64_t tokens);

 private:
  struct Buffers;

  CachePart ExactPart(const Heads& vectors) const;
  void Quantize(size_t side, const CacheFormat& format, const Projections& projections,
                const Buffers& buffers, int64_t counted_from);
  void Select(const CacheFormat& format, const Projections& projections, const Buffers& buffers);
  void Pin(const Keep& keep, const Heads& high, const Projections& projections,
           std::vector<double>* known, const Buffers& buffers, CachePart& part) const;
  TokenLists Evict(const CacheFormat& format, const Projections& projections,
                   const Buffers& buffers);

  // kLossless means that Compress() has run and changed no vector, though it may have evicted.
  enum class State { kExact, kLossless, kQuantized };
  State state_ = State::kExact;
  int64_t lender_length_ = 0;  // The length of the cache that this one borrows from, or 0.

  struct Quantized {
    CodingOutcome outcome;
    std::optional<Heads> high;  // The more precise copy, if some tokens are read from one.
  };
  std::array<Quantized, 2> quantized_;  // Indexed by Side.
};

}  // namespace kvlab
