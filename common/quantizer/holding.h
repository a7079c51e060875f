#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "common/quantizer/bits.h"
#include "common/quantizer/window.h"

// This header computes a cache's size at each position of a span. Both measured and predicted sizes
// come from here. A token is "pinned" if the setting `sinks` or `attended` keeps it at higher
// precision permanently, and not just while it is in the window of recent tokens.
namespace kvlab {

// An eviction that repeats. Each KV head drops tokens each time another `every` have been read.
struct RollingEviction {
  // Returns how many tokens a KV head keeps once `seen` have been read.
  int64_t Kept(int64_t seen) const {
    const auto share = static_cast<int64_t>(static_cast<double>(seen) * (1 - ratio));
    return std::min(seen, tokens > 0 ? tokens : std::max<int64_t>(share, 1));
  }

  int64_t every = 0;
  int64_t tokens = 0;  // How many tokens to keep. If it is 0, the share `ratio` is dropped.
  double ratio = 0;

  auto operator<=>(const RollingEviction&) const = default;
};

// The lengths, in tokens, that decide how much of a span one layer's cache holds.
struct SpanSize {
  int64_t context = 0;
  int64_t length = 0;
  int64_t window = 0;  // The model's sliding window, or 0 if the layer has none.
  // How many tokens each KV head evicts when the context ends. It is empty if the layer does not
  // evict, or uses `rolling` instead.
  std::optional<int64_t> dropped;
  std::optional<int64_t> run_from;  // The first dropped token, if they are known to be consecutive.
  std::optional<RollingEviction> rolling;  // If this is set, `dropped` is not.

  int64_t held() const { return window > 0 && window < length ? window : length; }
  auto operator<=>(const SpanSize&) const = default;
};

// Counts the tokens in [first, end) that are not pinned, averaged over the KV heads. If `evicted`
// is true, evicted tokens are not counted either.
using UnpinnedTokens = std::function<double(int64_t first, int64_t end, bool evicted)>;

// Computes the size of the keys, or of the values, that `heads` KV heads hold during a span. Every
// size is in bits per value, which is the stored bits divided by values().
class Holding {
 public:
  Holding(const Quantizer& quantizer, int64_t heads, int head_dim, const SpanSize& span,
          double high_bits, double low_bits, UnpinnedTokens unpinned);

  // Returns how many numbers these heads would hold at the end of the span if uncompressed.
  double values() const { return values_; }

  // Returns the size at the moment when the token at position `query` attends.
  double At(int64_t query) const;
  // Returns the largest size while the scored tokens are predicted, after any eviction.
  double Bits() const;
  // Returns the largest size at any position, including those in the context.
  double ReadingBits() const { return Peak({this, 1}, 0); }

  // Returns the mean of `size(part)` over `parts`, weighted by each part's values(). For parts such
  // as the keys and the values of all layers, that is their combined size in bits per value.
  static double Mean(std::span<const Holding> parts, const auto& size) {
    double values = 0;
    double mean = 0;
    for (const Holding& part : parts) values += part.values_;
    for (const Holding& part : parts) mean += part.values_ / values * std::invoke(size, part);
    return mean;
  }
  // Returns the largest combined size of `parts` at any position from `first` on. The parts must
  // all have the same context and length.
  static double Peak(std::span<const Holding> parts, int64_t first);

 private:
  double RollingAt(int64_t query, const RollingEviction& rolling) const;
  double UnpaidBits(int64_t first, int64_t end, bool evicted) const;

  SpanSize span_;
  Window window_;
  int64_t sinks_;
  int head_dim_;
  int64_t block_;       // The number of consecutive tokens that share scales.
  double shared_bits_;  // The bits per value that those shared scales take.
  double values_;
  double high_bits_;
  double low_bits_;
  double pin_flag_;       // The bits per value of the flag that marks a token as pinned.
  double eviction_bits_;  // The bits per value of bookkeeping that remain after an eviction.
  // An upper bound on how far the size can fall from one position to any later one. It leaves out
  // the single eviction at the context's end, but includes evictions that repeat.
  double most_fall_;
  UnpinnedTokens unpinned_;
};

// Which tokens are pinned (kept at high precision) or evicted is known only once the model has run,
// so a predicted size needs one of these assumptions.
enum class Assume {
  kWorstCase,   // Assume the tokens that make the cache largest, which gives an upper bound.
  kEvenSpread,  // Assume that pinned tokens are spread evenly. Only for arms that never evict.
};

// Predicts a quantizer's size without running it. It must have no script and no `match_bits`.
Holding ExpectedHolding(const Quantizer& quantizer, int head_dim, const SpanSize& span,
                        int64_t heads = 1, Assume assume = Assume::kWorstCase);

inline double ExpectedBits(const Quantizer& quantizer, int head_dim, const SpanSize& span) {
  return ExpectedHolding(quantizer, head_dim, span).Bits();
}

}  // namespace kvlab
