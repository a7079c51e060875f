#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/search/mutator.h"
#include "client/search/sensitivity.h"
#include "client/search/solver.h"
#include "client/search/trials.h"

// The search for the arm with the least KL within a budget of bits, as docs/reference/search.md
// describes it. Its rounds follow from the figures and the seed alone, so a clock decides only
// where it stops.
namespace kvlab {

struct Goal {
  std::vector<double> budgets;  // Bits per value, as Pricing counts them.
  const Target* target = nullptr;
  std::string card;  // The GPU that the target will run on.
  uint64_t seed = 1;
};

struct Finalist {
  Arm arm;
  double bits = 0;    // The bits per value that count against the budget.
  std::string flags;  // The flags that make the goal's target run the arm.
  MeasuredKl measured;
  // A script must not state more than this on a sample, or its price no longer holds.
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
  // The layers of `experiment` are resolved. Refuses a budget that nothing meets.
  Search(const Experiment& experiment, const Pricing& pricing, Goal goal, Trials& trials,
         const Folds& folds);
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  // Goes on until nothing improves any more, or `trials` throws SearchEnds. `on_progress` is called
  // whenever the best arms may have changed.
  void Run(const std::function<void()>& on_progress);

  // Returns the best arm so far for each budget. There is one from the start.
  const std::vector<Leader>& leaders() const { return leaders_; }

  const Experiment& experiment() const { return experiment_; }
  const Goal& goal() const { return goal_; }
  const Pricing& pricing() const { return catalog_.pricing(); }
  const Folds& folds() const { return folds_; }
  const Trials& trials() const { return trials_; }

  // Whether every best arm has been measured by running the model, and so is more than a guess.
  bool raced() const { return std::ranges::all_of(leaders_, &Finalist::raced, &Leader::best); }
  // Whether Run() went on until nothing improved.
  bool finished() const { return finished_; }

  // Returns the arm predicted to be best among those with the same quantizers in every layer.
  std::optional<Arm> BestUniform(const Leader& leader) const;

  // The predicted and the measured KL of each one-layer pass in the latest FitSensitivities(). Both
  // are divided by their mean over the layers.
  const std::vector<std::pair<double, double>>& forecasts() const { return forecasts_; }

 private:
  using PartWeights = std::array<double, kParts.size()>;

  Cost CostFor(const Leader& leader, const PartWeights& part_weights) const;
  std::vector<Knapsack> KnapsacksFor(const Cost& cost) const;
  std::optional<Option> Choose(const Leader& leader,
                               const PartWeights& part_weights = {1, 1}) const;
  [[noreturn]] void RefuseBudget(double budget) const;
  double LeastPossibleBits() const;
  Finalist FinalistOf(const Option& option, double budget) const;
  // Returns those of `arms` that a real cache could run within the budget, most bits first.
  std::vector<Finalist> Within(const std::vector<Arm>& arms, double budget) const;
  void ChooseForUnraced();

  void Survey(const std::vector<Choice>& choices);
  void SurveyMutations();
  // Runs a whole pass for each layer and each part, to learn how surveyed errors turn into KL.
  void FitSensitivities(int fold);
  void RacePresets(Leader& leader);
  // Measures the best arm so far and new candidates on more and more samples, dropping the worst at
  // each step. Returns whether the best arm improved by at least kLeastGain.
  bool Race(Leader& leader, int epoch);
  // Measures the finalists on two more folds, and sorts them with the best first.
  void RaceOnFolds(std::vector<Finalist>& finalists, int first_fold);

  const Experiment& experiment_;
  Goal goal_;
  Trials& trials_;
  const Folds& folds_;
  Space space_;
  Catalog catalog_;
  Mutator mutator_;
  Formats target_formats_;
  std::vector<Choice> seeds_;
  std::vector<Sensitivity> sensitivities_;  // One for plain text and for each recall depth.
  std::vector<Leader> leaders_;
  std::vector<std::pair<double, double>> forecasts_;
  bool finished_ = false;
};

}  // namespace kvlab
