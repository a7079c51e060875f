#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "common/quantizer/bits.h"
#include "common/quantizer/window.h"

// How many bits a cache holds at each query of a span. Every count of an arm's bits, measured or
// planned, comes from here.
namespace kvlab {

// A span, as one layer holds it.
struct SpanSize {
  int64_t context = 0;
  int64_t length = 0;
  int64_t window = 0;  // The model's sliding window, or 0 if the layer has none.
  // How many context tokens eviction drops from a KV head, just before query `context`.
  std::optional<int64_t> dropped;
  std::optional<int64_t> run_from;  // The first dropped token, if they are known to be consecutive.

  // The most tokens that the layer holds without eviction.
  int64_t held() const { return window > 0 && window < length ? window : length; }
  auto operator<=>(const SpanSize&) const = default;
};

// Counts the tokens in [first, end) that are not pinned, that is, not kept at high precision for
// good. It is a mean over the KV heads. If `evicted`, dropped tokens are left out too.
using UnpinnedTokens = std::function<double(int64_t first, int64_t end, bool evicted)>;

// The size of the keys, or of the values, of `heads` KV heads. Sizes are in bits per value: the
// stored bits divided by values().
class Holding {
 public:
  Holding(const Quantizer& quantizer, int64_t heads, int head_dim, const SpanSize& span,
          double high_bits, double low_bits, UnpinnedTokens unpinned);

  // The numbers that an exact cache stores here at its fullest. Means are weighted by this.
  double values() const { return values_; }

  // The size when `query` attends.
  double At(int64_t query) const;
  // The figure `bits`: the peak over the scored queries, or over those after an eviction.
  double Bits() const;
  // The peak over all queries.
  double ReadingBits() const { return Peak({this, 1}, 0); }

  // The mean of a size over several parts of a cache.
  static double Mean(std::span<const Holding> parts, const auto& size) {
    double values = 0;
    double mean = 0;
    for (const Holding& part : parts) values += part.values_;
    for (const Holding& part : parts) mean += part.values_ / values * std::invoke(size, part);
    return mean;
  }
  // The peak of the parts' mean size from query `first` on. They must be of the same span.
  static double Peak(std::span<const Holding> parts, int64_t first);

 private:
  SpanSize span_;
  Window window_;
  double values_;
  double high_bits_;
  double low_bits_;
  double pin_flag_;       // The cost of each token's flag that says whether it is pinned.
  double eviction_bits_;  // What the eviction itself costs, once it has happened.
  double most_fall_;      // The most that the size can fall between two queries, eviction aside.
  UnpinnedTokens unpinned_;
};

// Which tokens are pinned (kept at high precision) or dropped depends on the model's run, so a plan
// has to assume it.
enum class Assume {
  kWorstCase,   // They are those that make the cache largest, so no run holds more.
  kEvenSpread,  // Pins are spread evenly, and nothing is dropped.
};

// What a quantizer with no script and no `match_bits` will hold, before the span has run.
Holding ExpectedHolding(const Quantizer& quantizer, int head_dim, const SpanSize& span,
                        int64_t heads = 1, Assume assume = Assume::kWorstCase);

inline double ExpectedBits(const Quantizer& quantizer, int head_dim, const SpanSize& span) {
  return ExpectedHolding(quantizer, head_dim, span).Bits();
}

}  // namespace kvlab
