#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

// The choices that a real, causal cache could make on this model, as seeds and small edits of them.
class Space {
 public:
  // `experiment` is resolved and outlives it. `context` is that of the shortest sample.
  Space(const Experiment& experiment, CacheShapes caches, int64_t context);

  // Some of each kind, with codes about as wide as the budgets, the cheapest that there are, and
  // those of the experiment's arms.
  std::vector<Choice> Seeds(const std::vector<double>& budgets) const;

  static int CountEdits();
  // Empty if that edit leads out of the space.
  std::optional<Choice> Edited(Choice choice, int edit) const;

  // The arm with its low copies made from its stored ones. Empty if it looks ahead, has a ledger,
  // whose debts are not counted, evicts, which saves nothing while the context is read, or does not
  // suit the model.
  std::optional<Arm> Realizable(Arm arm) const;
  // Whether all of a realizable arm's choices are in the space.
  bool Holds(const Arm& arm) const;

 private:
  bool Suits(const Quantizer& quantizer, Side side) const;
  // Suits(), with no window that could hide the far cache.
  bool Holds(const Choice& choice) const;

  const Experiment& experiment_;
  CacheShapes caches_;
  int64_t longest_window_;
  int64_t longest_block_;
};

// The arm's own, and those of its rules.
void EditQuantizers(Arm& arm, const std::function<void(Quantizer&, Side)>& edit);

// 4-bit codes in groups of 32, which a search is held against.
Arm Plain4();

// The published formats, each in every layer.
std::vector<Arm> PresetArms();

}  // namespace kvlab
