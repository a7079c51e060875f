#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "common/quantizer/bits.h"
#include "common/quantizer/window.h"

// How many bits a cache holds at each query of a span. Every count of an arm's bits, measured or
// planned, is a peak of this.
namespace kvlab {

// A span, as one layer holds it.
struct SpanSize {
  int64_t context = 0;
  int64_t length = 0;
  int64_t window = 0;  // The layer holds only so many of the latest tokens. 0: all.
  // How many context tokens eviction drops from a KV head, just before query `context`.
  std::optional<int64_t> dropped;
  std::optional<int64_t> run_from;  // The first of those, if they are known to be neighbours.

  int64_t held() const { return window > 0 && window < length ? window : length; }
  auto operator<=>(const SpanSize&) const = default;
};

// How many of the tokens [first, end) are not pinned and, if `evicted`, not dropped either. It is
// a mean over the KV heads.
using UnpinnedTokens = std::function<double(int64_t first, int64_t end, bool evicted)>;

// The keys or the values of one layer. Figures are bits per value of `span.held()` tokens.
class Holding {
 public:
  Holding() = default;
  Holding(const Quantizer& quantizer, int head_dim, const SpanSize& span, double high_bits,
          double low_bits, UnpinnedTokens unpinned);

  double At(int64_t query) const;

  // The figure `bits`: the peak over the scored queries, or over those after an eviction.
  double Bits() const;
  // The peak over all queries.
  double ReadingBits() const;

  struct Weighted {
    double weight;
    const Holding* holding;
  };
  // The peak of their weighted sum, from query `first` on. They are of one context and length.
  static double Peak(std::span<const Weighted> parts, int64_t first);

 private:
  SpanSize span_;
  Window window_;
  double high_bits_ = 0;
  double low_bits_ = 0;
  double pin_flag_ = 0;       // For each token that is held.
  double eviction_bits_ = 0;  // What the eviction itself costs, once it has happened.
  double most_fall_ = 0;      // From any query to a later one, unless an eviction lies between.
  UnpinnedTokens unpinned_;
};

// What is assumed of tokens that are pinned or dropped by what the model computes.
enum class Assume {
  kWorstCase,   // They are those that make the cache largest, so no run holds more.
  kEvenSpread,  // Pins are spread evenly, and nothing is dropped.
};

// What a quantizer with no script and no `match_bits` will hold, before the span has run.
Holding ExpectedHolding(const Quantizer& quantizer, int head_dim, const SpanSize& span,
                        Assume assume = Assume::kWorstCase);

inline double ExpectedBits(const Quantizer& quantizer, int head_dim, const SpanSize& span) {
  return ExpectedHolding(quantizer, head_dim, span).Bits();
}

}  // namespace kvlab
