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
  // Without `at`, the length is that of the longest sample. Refuses a length at which the model's
  // windows would act as they never do in the samples.
  explicit Pricing(Dimensions dimensions, std::optional<int64_t> at = {},
                   const Target* target = nullptr);

  const Dimensions& dimensions() const { return dimensions_; }
  const CacheShapes& caches() const { return dimensions_.caches; }
  int64_t tokens() const { return tokens_; }

  // Bits per value of one side of a layer, for a quantizer with no script. A window of recent
  // tokens pays the largest share that it takes of any sample, since that is where its gain is
  // measured, even if it would be next to free at tokens().
  double BitsOf(const Quantizer& quantizer, int layer, Side side) const;
  // What one bit per value there adds to an arm's price.
  double WeightOf(int layer, Side side) const;
  // Empty if the arm has a script or `match_bits`. An eviction saves nothing.
  std::optional<double> PriceOf(const Arm& arm) const;

  double GibPerBit() const;
  double LargestLayerGib() const;  // Unquantized.

  // Whether the layers weigh in every sample as they do in the price.
  bool weighs_as_measured() const;
  // A sentence on what the target's engine holds beyond the model's windows. Often empty.
  std::string Surplus() const;

 private:
  int64_t StoredTokens(const CacheShape& cache) const;

  Dimensions dimensions_;
  int64_t tokens_;
  const Target* target_;
  double values_ = 0;  // Of both sides of all layers, within the model's windows.
};

}  // namespace kvlab
