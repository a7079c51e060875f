#pragma once

#include <optional>
#include <string>

#include "client/search/targets.h"
#include "common/results/report.h"

namespace kvlab {

// Computes an arm's price, the bits per value that a search counts against its budget. The price is
// at least the cache's peak size at tokens(), as stored by the inference engine `target` if there
// is one. `layer` arguments count only the layers that have a cache.
class Pricing {
 public:
  // `at` is the length at which the budget applies. Without it, the price covers every sample's
  // length; it is exact if every layer has `usual_bits`, and may be too high otherwise. Throws if
  // the model's sliding windows drop tokens at `at`, but cover a sample's whole context.
  explicit Pricing(Dimensions dimensions, std::optional<int64_t> at = {},
                   const Target* target = nullptr, double usual_bits = 0,
                   bool counts_tables = false);

  const Dimensions& dimensions() const { return dimensions_; }
  const CacheShapes& caches() const { return dimensions_.caches; }
  int64_t tokens() const { return tokens_; }

  // Returns the bits per value of a layer's keys or values, under a built-in quantizer. Recent
  // tokens kept at high precision cost almost nothing in a long cache, but their benefit is
  // measured on the shorter samples. So this is the highest figure over those lengths and tokens().
  double BitsOf(const Quantizer& quantizer, int layer, Side side) const;
  // Returns how much a layer's keys or values add to an arm's price, if they take `bits` per value.
  double ShareOf(double bits, int layer, Side side) const;
  // Returns what the quantizer's fitted tables add to an arm's price, which is 0 unless the budget
  // is a size in bytes and so `counts_tables`.
  double ShareOfTables(const Quantizer& quantizer, int layer, Side side) const;
  bool counts_tables() const { return counts_tables_; }
  // Returns the arm's price, ignoring eviction, or nothing if it uses a script or `match_bits`.
  std::optional<double> PriceOf(const Arm& arm) const;

  double GibPerBit() const;
  double LargestLayerGib() const;  // The size of the largest layer's cache, unquantized.

  // Like ShareOf(), but gives the actual share of an arm's bits on a sample of `length` tokens.
  double MeasuredShareOf(double bits, int layer, Side side, int64_t length) const;
  // Whether the price also bounds the bits per value on every sample. With `at` it may not, since
  // sliding-window layers are a larger part of the cache on short samples than at that length.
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
