#pragma once

#include <optional>
#include <string>

#include "client/search/targets.h"
#include "common/results/report.h"

namespace kvlab {

// What a search charges against its budget: reading bits at one length, as an engine stores them.
// Layers are counted among those that have a cache, and their prices add up to no less than the
// arm's reading bits.
class Pricing {
 public:
  // Without `at`, the length is that of the longest sample, and the price holds in the shorter ones
  // too. It is then exact for an arm with `usual_bits` in every layer, and high for others. Refuses
  // a length at which the model's windows would act as they never do in the samples.
  explicit Pricing(Dimensions dimensions, std::optional<int64_t> at = {},
                   const Target* target = nullptr, double usual_bits = 0);

  const Dimensions& dimensions() const { return dimensions_; }
  const CacheShapes& caches() const { return dimensions_.caches; }
  int64_t tokens() const { return tokens_; }

  // Bits per value of one side of a layer, for a quantizer with no script. A window of recent
  // tokens pays the largest share that it takes of any sample, since that is where its gain is
  // measured, even if it would be next to free at tokens().
  double BitsOf(const Quantizer& quantizer, int layer, Side side) const;
  // What so many bits per value there add to an arm's price.
  double ShareOf(double bits, int layer, Side side) const;
  // Empty if the arm has a script or `match_bits`. An eviction saves nothing.
  std::optional<double> PriceOf(const Arm& arm) const;

  double GibPerBit() const;
  double LargestLayerGib() const;  // Unquantized.

  // What so many bits per value there add to an arm's reading bits on a sample of that length.
  double MeasuredShareOf(double bits, int layer, Side side, int64_t length) const;
  // Whether no sample takes more bits than the price. Otherwise layers with a window weigh more in
  // the samples than they do at `at`.
  bool covers_samples() const;
  // A sentence on what the target's engine holds beyond the model's windows. Often empty.
  std::string Surplus() const;

 private:
  double WeightOf(int layer, Side side) const;
  int64_t StoredTokens(const CacheShape& cache) const;

  Dimensions dimensions_;
  bool at_given_;
  int64_t tokens_;
  const Target* target_;
  double usual_bits_;
  double values_;  // Of both sides of all layers, within the model's windows.
};

}  // namespace kvlab
