#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

// The quantizers that a search may use: those that a real cache could run on this model. It starts
// from the transform code and the experiment's own quantizers, and changes one setting at a time.
class Space {
 public:
  // `experiment` must have been through ResolveLayers(), and must outlive this object. `budgets`
  // are in bits per value.
  Space(const Experiment& experiment, const Pricing& pricing, std::vector<double> budgets);

  // These return choices to survey. A format on the trellis grid is listed at a few rates around
  // the budgets, in ascending order.
  std::vector<Choice> Seeds() const;
  std::vector<Choice> Neighbours(const Choice& choice) const;

  // Returns every rate at which a format on the trellis grid may be used.
  std::vector<double> RatesOf(const Choice& format) const;

  // Returns the arm as a real cache would run it, with tokens that leave the window quantized from
  // their stored copy. It is empty if the arm does not suit the model, uses later tokens, has a
  // `ledger` (whose memory is not counted in the bits) or evicts.
  std::optional<Arm> Realizable(Arm arm) const;
  // Whether the search may use all the quantizers of a realizable arm.
  bool Holds(const Arm& arm) const;

 private:
  void MakeReal(Quantizer& quantizer) const;
  bool Suits(const Quantizer& quantizer, Side side) const;
  // Whether it Suits(), and keeps too few recent tokens and sinks to hide the quantizer's error.
  bool Holds(const Choice& choice) const;
  void Offer(Choice choice, std::vector<Choice>& choices) const;

  const Experiment& experiment_;
  CacheShapes caches_;
  std::vector<double> budgets_;
  bool counts_tables_;
  bool fits_for_at_;  // Whether --at is longer than the samples, for which keys are fitted by
                      // default.
  int64_t longest_;   // The length that the keys' fit must cover.
  int64_t longest_window_;
  int64_t longest_block_;
};

// Calls `edit` on the arm's own quantizers and on those of its layer rules.
void EditQuantizers(Arm& arm, const std::function<void(Quantizer&, Side)>& edit);

// Returns the baseline that a search compares with: 4-bit codes in groups of 32.
Arm Plain4();

// Returns an arm for each preset, which uses it in every layer.
std::vector<Arm> PresetArms();

// Returns the preset `llama.cpp-q4_0`, unless it does not suit the model's heads.
std::optional<Arm> LlamaCppQ4(const CacheShapes& caches);

}  // namespace kvlab
