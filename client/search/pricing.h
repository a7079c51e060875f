#pragma once

#include <optional>
#include <string>

#include "client/search/targets.h"
#include "common/results/report.h"

namespace kvlab {

// Computes an arm's price, the bits per value that a search counts against its budget. The price is
// at least the cache's peak size in a sequence of tokens() tokens, as stored by the inference
// engine `target` if there is one. Each `layer` argument is an index into caches(), which omits the
// layers that have no cache.
class Pricing {
 public:
  // `at` is the cache's length, in tokens, at which the budget applies. Without `at`, the price is
  // an upper bound on the bits per value at every sample's length. The bound is exact for an arm
  // whose layers all take `usual_bits` bits per value.
  // This throws if the samples are too short to stand for a cache of `at` tokens. That is the case
  // if only some layers have a sliding window, the shortest context fits inside that window, and
  // `at` is longer than both the window and the longest sample.
  explicit Pricing(Dimensions dimensions, std::optional<int64_t> at = {},
                   const Target* target = nullptr, double usual_bits = 0,
                   bool counts_tables = false);

  const Dimensions& dimensions() const { return dimensions_; }
  const CacheShapes& caches() const { return dimensions_.caches; }
  int64_t tokens() const { return tokens_; }
  bool at_given() const { return at_given_; }

  // Returns the bits per value of a layer's keys or values, under a built-in quantizer. It takes
  // the highest figure among a cache of tokens() tokens and caches as long as the samples. At
  // tokens() alone, a high-precision window could cost almost nothing, although its benefit is
  // measured on the shorter samples.
  double BitsOf(const Quantizer& quantizer, int layer, Side side) const;
  // Returns how much a layer's keys or values add to an arm's price, if they take `bits` per value.
  double ShareOf(double bits, int layer, Side side) const;
  // Returns what the quantizer's tables (its arrays fitted in calibration) add to an arm's price.
  // That is 0 unless counts_tables(), which is true when the budget is given in bytes.
  double ShareOfTables(const Quantizer& quantizer, int layer, Side side) const;
  bool counts_tables() const { return counts_tables_; }
  // Returns the arm's price, ignoring eviction. Returns nothing if the arm uses a Python quantizer,
  // or takes its size from another arm (`match_bits`).
  std::optional<double> PriceOf(const Arm& arm) const;

  double GibPerBit() const;
  double LargestLayerGib() const;  // The size of the largest layer's cache, unquantized.

  // Like ShareOf(), but gives the actual share of an arm's bits on a sample of `length` tokens.
  double MeasuredShareOf(double bits, int layer, Side side, int64_t length) const;
  // Whether an arm's price is sure to be at least its bits per value on every sample. That can fail
  // if the budget is for another length (--at), because the share of the cache that sliding-window
  // layers take depends on the length.
  bool covers_samples() const;
  // Returns a note if the inference engine stores more tokens than a sliding window needs, or "".
  std::string Surplus() const;

 private:
  double WeightOf(int layer, Side side) const;
  int64_t StoredTokens(const CacheShape& cache) const;

  Dimensions dimensions_;
  bool at_given_;
  int64_t tokens_;
  const Target* target_;
  double usual_bits_;
  bool counts_tables_;
  double values_;  // How many numbers the model needs in all its caches at tokens().
};

}  // namespace kvlab
