#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/search/breeder.h"
#include "client/search/sensitivity.h"
#include "client/search/solver.h"
#include "client/search/trials.h"

// The search for the arm with the least KL within a budget of bits, as docs/search.md describes it.
// Its rounds follow from the figures and the seed alone, so a clock decides only where it stops.
namespace kvlab {

struct Goal {
  std::vector<double> budgets;  // Bits per value, as Pricing counts them.
  const Target* target = nullptr;
  int capability = 0;  // Of the target's card.
  uint64_t seed = 1;
};

struct Finalist {
  Arm arm;
  double bits = 0;    // Its price.
  std::string flags;  // For the goal's target.
  Showing showing;
  // A script must not state more than this on a sample, or its price no longer holds.
  double most_measured_bits = INFINITY;

  bool raced() const { return !showing.kl.empty(); }
};

// Where one budget stands.
struct Leader {
  double budget = 0;
  Finalist best;
  std::optional<Finalist> preset;  // The best published format within the budget.
};

class Search {
 public:
  // `experiment` is resolved. Refuses a budget that nothing meets.
  Search(const Experiment& experiment, const Pricing& pricing, Goal goal, Trials& trials,
         const Folds& folds);
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  // Goes on until nothing improves any more, or `trials` throws SearchEnds. `on_progress` is called
  // whenever the leaders may have changed.
  void Run(const std::function<void()>& on_progress);

  // There is a best arm for each budget from the start.
  const std::vector<Leader>& leaders() const { return leaders_; }

  // Whether Run() went on until nothing improved.
  bool finished() const { return finished_; }

  // What is expected to be best with all layers coded alike.
  std::optional<Arm> BestUniform(const Leader& leader) const;

  // The KL of each layer's pass in the latest weighing, as it was expected beforehand and as it was
  // measured. Each is over the mean of its condition.
  const std::vector<std::pair<double, double>>& forecasts() const { return forecasts_; }

 private:
  using Tilt = std::array<double, kParts.size()>;

  Cost CostFor(const Leader& leader, const Tilt& tilt) const;
  std::vector<Menu> MenusFor(const Cost& cost) const;
  std::optional<Option> Choose(const Leader& leader, const Tilt& tilt = {1, 1}) const;
  [[noreturn]] void RefuseBudget(double budget) const;
  double LeastPossibleBits() const;
  Finalist FinalistOf(const Option& option, double budget) const;
  // Those of `arms` that a real cache could run within the budget, with the most bits first.
  std::vector<Finalist> Within(const std::vector<Arm>& arms, double budget) const;
  void ChooseForUnraced();

  void Survey(const std::vector<Choice>& choices);
  void Breed();
  void Weigh(int fold);
  void RacePresets(Leader& leader);
  // Whether the leader improved.
  bool Race(Leader& leader, int epoch);
  // Runs them on two more folds, and puts the best first.
  void RunHeat(std::vector<Finalist>& runners, int first_fold);

  const Experiment& experiment_;
  Goal goal_;
  Trials& trials_;
  int fold_count_;
  Space space_;
  Catalog catalog_;
  Breeder breeder_;
  Formats target_formats_;
  std::vector<Choice> seeds_;
  std::vector<Sensitivity> sensitivities_;  // [condition]
  std::vector<Leader> leaders_;
  std::vector<std::pair<double, double>> forecasts_;
  bool finished_ = false;
};

}  // namespace kvlab
