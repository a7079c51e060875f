#pragma once

#include <optional>

#include "common/quantizer/holding.h"
#include "engine/backend/attention.h"
#include "engine/exported/cache_file.h"
#include "engine/quant/head_layout.h"

namespace kvlab {

// The formats in which a layer's keys, or its values, are stored. Each PackedPages here describes
// only a format, and has no pages.
struct PartFormat {
  PackedPages low;
  std::optional<PackedPages> high;  // For the sinks and the window of recent tokens.
  // The format of an unquantized copy of the recent tokens. It is set only if two things hold:
  // `high` quantizes, and a token that leaves the window is quantized for `low` from its exact
  // vector, not from its copy in `high`.
  std::optional<PackedPages> original;
  int64_t sinks = 0;
  Window window;
  int64_t together = 1;  // How many tokens are quantized together in `low`.
  bool before_rope = false;
};

// Everything about one layer that is the same for all sequences: the formats of its keys and
// values, whose tables are on the device, and the rule for which tokens a query sees.
struct LayerFormat {
  // Unquantized numbers are stored in bf16 if `type` is bf16, and otherwise in fp16.
  LayerFormat(const ExportedLayer& layer, Type type, const PutOnDevice& put);

  // Returns the tokens before `end` that the query at `query`, or any later one, can see. The first
  // range has the sinks that eviction spares, and is empty until a token is evicted. The second has
  // the latest tokens, up to `end`.
  std::array<TokenRange, 2> Visible(int64_t query, int64_t end) const;

  CacheShape shape;
  int query_heads;
  std::array<PartFormat, 2> parts;  // Indexed by Side.
  // The least common multiple of kTileTokens and the keys' and the values' `window.block`. Tokens
  // that are quantized together, or that leave a window together, never straddle a multiple of it.
  int64_t alignment = kTileTokens;
  std::optional<RollingEviction> eviction;  // It drops the oldest tokens after the first `spared`.
  int64_t spared = 0;
};

}  // namespace kvlab
