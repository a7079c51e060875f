#pragma once

#include <functional>
#include <optional>

#include "engine/cache/cache_view.h"
#include "engine/cache/head_coder.h"

namespace kvlab {

// The inputs and outputs of a CacheCoder. Each array is [tokens, kv_heads, width].
struct CodingViews {
  Heads keys;  // The unquantized keys, which Python quantizers and error feedback read.
  Heads source;
  Heads low;                  // Receives `source` after the main quantizer. It may alias `source`.
  std::optional<Heads> high;  // Receives `source` at the precision of windows and sinks.
  // Tokens before this index are left out of the measured error. If that leaves none, clamping is
  // not reported either, so that the host need not wait for the device.
  int64_t first_counted = 0;
  int64_t origin = 0;  // The position of the first token in the span.
};

struct CodingOutcome {
  SquaredError error;
  double low_bits = kUnquantizedBits;
  double high_bits = 0;  // It is 0 if no token is kept at higher precision.
  bool clamped = false;  // Whether a scale or an outlier may have been clamped to fp16's range.
};

// Returns how many tokens are quantized in a step that covers `heads` heads. This is either the
// cache's whole length or a multiple of codec.block(), which is the number of tokens that the codec
// quantizes together.
int64_t TokensAtATime(const AttentionShape& shape, const Codec& codec, int heads = 1);

// Quantizes and dequantizes a cache's keys or its values, whose vectors have `dim` channels.
class CacheCoder {
 public:
  CacheCoder(Arena& arena, const AttentionShape& shape, int dim, const Quantizer& quantizer);

  CodingOutcome Run(const DeviceContext& device, const FittedQuantizer& fitted,
                    const CodingViews& views);

 private:
  // `head` is the first of the `heads_` KV heads that a step covers.
  using TileStep = std::function<void(int head, const TokenRange& tile)>;

  void ForEachTile(const DeviceContext& device, const FittedQuantizer& fitted,
                   const CodingViews& views, const TileStep& step);
  // Quantizes the tokens `tile` at the higher precision into `views.high`, if that is set. Returns
  // the step that `low_` should then take, which leaves its output in the step's `room`.
  // `shared_basis` says whether `low_` and `high_` have the very same basis, fitted matrices too.
  CodingStep CodeHigh(Backend& backend, const CodingViews& views, int head, const TokenRange& tile,
                      bool shared_basis) const;

  Heads Part(const Heads& x, int head, const TokenRange& tile) const {
    return x.SomeHeads(head, heads_).Tokens(tile.begin, tile.size());
  }

  int heads_;  // How many KV heads are quantized in one step.
  bool from_stored_;
  bool same_kind_of_basis_;
  int64_t tokens_;  // The most tokens in one step.
  Matrix room_;     // Scratch for one step: [heads_ * tokens_, dim], in fp32.
  Matrix stored_;   // The same shape. It holds `high_`'s output if `low_` quantizes that.
  HeadCoder low_;
  HeadCoder high_;
  double* sums_;  // [2]: the squared norms of the exact vectors and of their errors.
};

}  // namespace kvlab
