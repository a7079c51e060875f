#pragma once

#include <optional>
#include <vector>

#include "common/experiment/experiment.h"
#include "engine/cache/cache_view.h"
#include "engine/cache/fitted.h"

namespace kvlab {

// How one layer's cache is compressed.
struct CacheFormat {
  std::vector<Quantizer> quantizers;  // One for each part.
  std::optional<Eviction> eviction;

  // BytesToCompress() reads only the members above.
  std::vector<FittedQuantizer> fitted;  // One for each part.
  SpanSize span;                        // It says how many tokens the eviction drops, if any.
  ScoreByScript score_by_script;        // For an eviction whose method is a script.
};

// One layer's KV cache. Tokens are appended to it, and CacheView::Attend() and CacheView::Bytes()
// read it. It is exact until Compress(). A call that is out of order fails with kInternal.
//
// Compression is simulated: vectors are quantized and stored dequantized, and Bytes() is what their
// codes would take. It is a step of its own because scripts and rankings read the whole span.
class LayerCache : public CacheView {
 public:
  // The memory that the constructor and Compress() take from their arenas. The cache uses both for
  // as long as it is read.
  static int64_t BytesToHold(const AttentionShape& shape);
  static int64_t BytesToCompress(const AttentionShape& shape, const CacheFormat& format);

  // An empty cache for the `shape.length` tokens from position `first` on.
  LayerCache(const DeviceContext& device, Arena arena, const AttentionShape& shape,
             int64_t first = 0);
  LayerCache(const LayerCache&) = delete;
  LayerCache& operator=(const LayerCache&) = delete;

  // Adds the next tokens: for each part, [tokens, kv_heads, its width]. Keys come after RoPE.
  void Append(const std::vector<Heads>& parts);

  // Quantizes the full cache in place, pins tokens and evicts. The errors that it records leave out
  // the tokens before position `counted_from`.
  void Compress(const CacheFormat& format, const Projections& projections, Arena arena,
                int64_t counted_from = 0);

  // Leaves an exact cache of the first `tokens`. A cache that was quantized cannot return to that.
  void Truncate(int64_t tokens);

 private:
  struct Buffers;

  CachePart ExactPart(const Heads& vectors) const;
  void Pin(const Keep& keep, const Heads& high, const Projections& projections,
           const Buffers& buffers, CachePart& part) const;
  TokenLists Evict(const CacheFormat& format, const Projections& projections,
                   const Buffers& buffers);

  enum class State { kExact, kLossless, kQuantized };  // kLossless: tokens may have been evicted.
  State state_ = State::kExact;
};

}  // namespace kvlab
