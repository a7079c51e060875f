#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

// The search sets a "trellis" quantizer's bits per value to multiples of this, and never to less.
inline constexpr double kRateStep = 0.125;

// The quantizers that a search may use: those that a real cache could run on this model. The search
// starts from the experiment's quantizers and from kvlab's own format, which uses the "trellis"
// grid, and changes one setting at a time.
class Space {
 public:
  // `experiment` must have been through ResolveLayers(), and must outlive this object. `budgets`
  // are in bits per value.
  Space(const Experiment& experiment, const Pricing& pricing, std::vector<double> budgets);

  // These return quantizers to measure. Seeds() gives the starting ones, and Neighbours() gives
  // those that differ from `choice` in one setting. Each quantizer that uses the "trellis" grid
  // appears several times, with rising bits per value around the budgets.
  std::vector<Choice> Seeds() const;
  std::vector<Choice> Neighbours(const Choice& choice) const;

  // Returns all the bits per value, including fractions, that a "trellis" quantizer may be set to.
  std::vector<double> RatesOf(const Choice& format) const;

  // Returns the arm as a real cache would run it: a token that leaves the window is quantized from
  // its stored copy, not from the original. Returns nothing if the arm does not suit the model,
  // looks ahead or evicts. It also returns nothing if the arm uses `ledger`, which keeps rounding
  // errors for later tokens in memory that the arm's bits do not count.
  std::optional<Arm> Realizable(Arm arm) const;
  // Whether the search may use all the quantizers of a realizable arm.
  bool Holds(const Arm& arm) const;

 private:
  void MakeReal(Quantizer& quantizer) const;
  bool Suits(const Quantizer& quantizer, Side side) const;
  // Whether the quantizer passes Suits(), and keeps few enough recent tokens and sinks at high
  // precision that its error still shows on the search's samples.
  bool Holds(const Choice& choice) const;
  void Offer(Choice choice, std::vector<Choice>& choices) const;

  const Experiment& experiment_;
  CacheShapes caches_;
  std::vector<double> budgets_;
  bool counts_tables_;
  // Whether --at is longer than the shortest span or sample. If so, keys on the trellis grid are
  // fitted for `longest_` tokens, because an exported cache can hold only as many tokens as its
  // keys were fitted for. By default, each experiment fits them only for its own longest span or
  // sample. The winner is exported with the fit from its held-out test, which could then be shorter
  // than --at.
  bool fits_for_at_;
  int64_t longest_;  // How many token positions a key quantizer must be calibrated for.
  // Whether the budget's length (--at) is shorter than every span or sample.
  bool at_is_short_;
  int64_t longest_window_;
  int64_t longest_block_;
};

// Calls `edit` on each of the arm's quantizers, including those that apply only to some layers.
void EditQuantizers(Arm& arm, const std::function<void(Quantizer&, Side)>& edit);

// Returns the baseline that a search compares with: 4-bit codes in groups of 32.
Arm Plain4();

// Returns an arm for each preset, which uses it in every layer.
std::vector<Arm> PresetArms();

// Returns the preset `llama.cpp-q4_0`, unless it does not suit the model's heads.
std::optional<Arm> LlamaCppQ4(const CacheShapes& caches);

}  // namespace kvlab
