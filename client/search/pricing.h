#pragma once

#include <optional>
#include <string>

#include "client/search/targets.h"
#include "common/results/report.h"

namespace kvlab {

// Counts the bits that a search charges against its budget. An arm's price is at least its reading
// bits, the most that its cache holds, at one length and as the target engine stores it. Layers are
// counted among those that have a cache.
class Pricing {
 public:
  // Without `at`, the length is the longest sample's, and the price holds for shorter samples too.
  // It is then exact for an arm with `usual_bits` in every layer, and too high for others. Refuses
  // a length at which the model's windows would drop context that they hold in the samples.
  explicit Pricing(Dimensions dimensions, std::optional<int64_t> at = {},
                   const Target* target = nullptr, double usual_bits = 0);

  const Dimensions& dimensions() const { return dimensions_; }
  const CacheShapes& caches() const { return dimensions_.caches; }
  int64_t tokens() const { return tokens_; }

  // Returns the bits per value of one side of a layer, for a quantizer with no script. A window of
  // recent tokens is charged the largest share that it takes of any sample, since that is where its
  // gain is measured, even if it would be next to free at tokens().
  double BitsOf(const Quantizer& quantizer, int layer, Side side) const;
  // Returns what `bits` per value on one side of a layer add to an arm's price.
  double ShareOf(double bits, int layer, Side side) const;
  // Returns the bits charged for the arm, ignoring eviction. Empty with a script or `match_bits`.
  std::optional<double> PriceOf(const Arm& arm) const;

  double GibPerBit() const;
  double LargestLayerGib() const;  // The size of the largest layer's cache, unquantized.

  // Returns what `bits` on one side of a layer add to an arm's bits per value at `length` tokens.
  double MeasuredShareOf(double bits, int layer, Side side, int64_t length) const;
  // Whether no sample takes more bits than the price. Otherwise layers with a window weigh more in
  // the samples than they do at `at`.
  bool covers_samples() const;
  // Returns a sentence on what the target engine stores beyond the model's windows, or "".
  std::string Surplus() const;

 private:
  double WeightOf(int layer, Side side) const;
  int64_t StoredTokens(const CacheShape& cache) const;

  Dimensions dimensions_;
  bool at_given_;
  int64_t tokens_;
  const Target* target_;
  double usual_bits_;
  double values_;  // The number of cached values in all layers, within the model's windows.
};

}  // namespace kvlab
