#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

// The search space: the quantizers that a real, causal cache could use on this model. It is
// explored from a few seeds by edits of one setting.
class Space {
 public:
  // `experiment` has resolved layers, and outlives this object. `context` is the shortest sample's.
  Space(const Experiment& experiment, CacheShapes caches, int64_t context);

  // Returns the choices to start from: several kinds of quantizer with about the budgets' bits, the
  // smallest quantizers that there are, and those of the experiment's arms.
  std::vector<Choice> Seeds(const std::vector<double>& budgets) const;

  static int CountEdits();
  // Returns the choice after edit number `edit`, or nothing if the search may not use the result.
  std::optional<Choice> Edited(Choice choice, int edit) const;

  // Returns the arm as a real cache would run it: a token that leaves the window is requantized
  // from its stored copy. Empty if the arm does not suit the model, uses later tokens, has a
  // `ledger` (whose bits are not counted) or evicts (which saves nothing while reading context).
  std::optional<Arm> Realizable(Arm arm) const;
  // Whether all of a realizable arm's choices are in the space.
  bool Holds(const Arm& arm) const;

 private:
  bool Suits(const Quantizer& quantizer, Side side) const;
  // Whether it Suits(), and keeps too few recent tokens and sinks to hide the quantizer's error.
  bool Holds(const Choice& choice) const;

  const Experiment& experiment_;
  CacheShapes caches_;
  int64_t longest_window_;
  int64_t longest_block_;
};

// Calls `edit` on the arm's own quantizers and on those of its layer rules.
void EditQuantizers(Arm& arm, const std::function<void(Quantizer&, Side)>& edit);

// Returns the baseline that a search compares with: 4-bit codes in groups of 32.
Arm Plain4();

// Returns an arm for each published format, which uses it in every layer.
std::vector<Arm> PresetArms();

}  // namespace kvlab
