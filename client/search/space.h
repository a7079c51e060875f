#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "client/search/catalog.h"

namespace kvlab {

// The quantizers that a search may try: those that suit the model and that a real KV cache could
// implement. The search starts from Seeds(), and reaches others by changing one setting at a time.
class Space {
 public:
  // `experiment` must have been through ResolveLayers(), and must outlive this object. `context` is
  // the number of context tokens in the shortest sample.
  Space(const Experiment& experiment, CacheShapes caches, int64_t context);

  // Returns the choices to start from: several kinds of quantizer with about the budgets' bits, the
  // smallest quantizers that there are, and those of the experiment's arms.
  std::vector<Choice> Seeds(const std::vector<double>& budgets) const;

  static int CountEdits();
  // Returns the choice after edit number `edit`, or nothing if the search may not use the result.
  std::optional<Choice> Edited(Choice choice, int edit) const;

  // Returns the arm as a real cache would run it, requantizing a token from its stored copy and not
  // from the original. Returns nothing if the arm does not suit the model, uses future tokens,
  // evicts (which does not lower the peak size), or uses a `ledger` (whose memory is not counted).
  std::optional<Arm> Realizable(Arm arm) const;
  // Whether the search may use every quantizer of `arm`, which must come from Realizable().
  bool Holds(const Arm& arm) const;

 private:
  bool Suits(const Quantizer& quantizer, Side side) const;
  // Whether the choice passes Suits(), and keeps only a few recent and initial tokens at high
  // precision. With more of them, a short sample would hardly test the quantizer.
  bool Holds(const Choice& choice) const;

  const Experiment& experiment_;
  CacheShapes caches_;
  int64_t longest_window_;
  int64_t longest_block_;
};

void EditQuantizers(Arm& arm, const std::function<void(Quantizer&, Side)>& edit);

// Returns the baseline that a search compares with: 4-bit codes in groups of 32.
Arm Plain4();

// Returns an arm for each published format, which uses it in every layer.
std::vector<Arm> PresetArms();

}  // namespace kvlab
