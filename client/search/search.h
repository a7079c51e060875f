#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/search/sensitivity.h"
#include "client/search/solver.h"
#include "client/search/space.h"
#include "client/search/trials.h"

// Searches for the arm with the lowest KL within a budget of bits (see docs/reference/search.md).
// What it tries depends only on its measurements and its seed. A time limit only stops it earlier.
namespace kvlab {

struct Goal {
  std::vector<double> budgets;  // Bits per value, as Pricing counts them.
  const Target* target = nullptr;
  std::string card;  // The GPU on which the inference engine `target` will run.
  uint64_t seed = 1;
  // If the budgets come from --card-gib, these sentences explain how they were calculated.
  std::vector<std::string> derivation;
};

struct Finalist {
  Arm arm;
  double bits = 0;    // The bits per value that count against the budget.
  std::string flags;  // The command-line flags that select this cache in the inference engine.
  MeasuredKl measured;
  // The arm is rejected if it takes more bits than this on any sample, as a Python quantizer might.
  double most_measured_bits = INFINITY;

  bool raced() const { return !measured.kl.empty(); }
};

// The best arm so far for one budget.
struct Leader {
  std::string name;  // "best", or "best-BITS" if there are several budgets.
  double budget = 0;
  Finalist best;
  std::optional<Finalist> preset;  // The best published format within the budget.
};

class Search {
 public:
  // `experiment` must have been through ResolveLayers(). Throws if a budget cannot be met.
  Search(const Experiment& experiment, const Pricing& pricing, Goal goal, Trials& trials,
         const Folds& folds);
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  // Searches until the best arms stop improving or a limit on iterations is reached. If `trials`
  // runs out of time or jobs, it throws SearchEnds, which the caller must catch. `on_progress` is
  // called whenever the best arms may have changed.
  void Run(const std::function<void()>& on_progress);

  // Returns the best arm so far for each budget. Before anything has been measured, it is a guess.
  const std::vector<Leader>& leaders() const { return leaders_; }

  const Experiment& experiment() const { return experiment_; }
  const Goal& goal() const { return goal_; }
  const Pricing& pricing() const { return catalog_.pricing(); }
  const Folds& folds() const { return folds_; }
  const Trials& trials() const { return trials_; }

  // Whether every best arm has been measured by running the model, and so is more than a guess.
  bool raced() const { return std::ranges::all_of(leaders_, &Finalist::raced, &Leader::best); }
  bool finished() const { return finished_; }

  // Returns the arm predicted to be best among those with the same quantizers in every layer.
  std::optional<Arm> BestUniform(const Leader& leader) const;

 private:
  using PartWeights = std::array<double, kParts.size()>;

  Cost CostFor(const Leader& leader, const PartWeights& part_weights) const;
  std::vector<Knapsack> KnapsacksFor(const Cost& cost) const;
  // Returns the per-layer quantizers that are predicted to be best. Where possible, the keys of all
  // layers use one quantizer and differ only in its bits, and likewise the values. With `may_mix`,
  // layers may use different quantizers if that lowers the predicted cost by more than the fraction
  // kLeastGainOfMixing. `part_weights` scales the predicted costs of the keys and of the values.
  std::optional<Option> Choose(const Leader& leader, const PartWeights& part_weights = {1, 1},
                               bool may_mix = false) const;
  [[noreturn]] void RefuseBudget(double budget) const;
  double LeastPossibleBits() const;
  Finalist FinalistOf(const Option& option, double budget) const;
  // Among the `arms` that fit the budget and that a real KV cache could implement, returns the few
  // with the most bits.
  std::vector<Finalist> Within(const std::vector<Arm>& arms, double budget) const;
  void ChooseForUnraced();

  void Add(std::vector<Surveyed> found);
  void Survey(const std::vector<Choice>& choices);
  void SurveyNeighbours();
  // Measures, on the group of samples `fold`, how much KL a given error causes in each layer.
  void Weigh(int fold);
  void RacePresets(Leader& leader);
  // Measures the best arm so far and new candidates, and stores the winner in `leader`. It uses
  // more samples as `epoch` (the iteration of Run()'s loop) grows. Returns whether there is a new
  // winner that either lowered the score by more than the fraction kLeastGain, or replaced an arm
  // that no longer qualifies.
  bool Race(Leader& leader, int epoch);
  // Measures the finalists on `folds` groups of samples, and sorts them best first. Removes any
  // that fail, look ahead or exceed their `most_measured_bits`.
  void RaceOnFolds(std::vector<Finalist>& finalists, int folds);
  double ScoreOf(const Finalist& finalist) const;

  const Experiment& experiment_;
  Goal goal_;
  Trials& trials_;
  const Folds& folds_;
  Space space_;
  Catalog catalog_;
  Formats target_formats_;
  std::vector<Choice> seeds_;
  std::vector<Choice> surveyed_;
  Sensitivity sensitivity_;
  std::vector<Leader> leaders_;
  bool finished_ = false;
};

}  // namespace kvlab
