#include "client/search/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/base/split_mix.h"

namespace kvlab {
namespace {

constexpr size_t kChildrenPerSurvey = 48;
constexpr int kFoldsPerHeat = 2;
// Of the presets, and of the experiment's own arms.
constexpr size_t kMostGivenRunners = 5;
// It ends after so many epochs in a row in which no leader's score fell by that share.
constexpr int kMostIdleEpochs = 3;
constexpr double kLeastGain = 0.01;
constexpr int kMostEpochs = 24;
// Layers are weighed with a cache at least this coarse, whose KL is far above any rounding's.
constexpr double kWeighingBits = 3.5;
constexpr double kBitsSlack = 1e-9;

}  // namespace

Search::Search(const Experiment& experiment, const Pricing& pricing, Goal goal, Trials& trials,
               const Folds& folds)
    : experiment_(experiment),
      goal_(std::move(goal)),
      trials_(trials),
      fold_count_(folds.count()),
      space_(experiment, pricing.caches(), pricing.dimensions().shortest_context),
      catalog_(pricing),
      breeder_(space_, catalog_, goal_.seed) {
  for (size_t i = 0; i < folds.conditions(); ++i) sensitivities_.emplace_back(catalog_, i);
  if (goal_.target != nullptr) {
    target_formats_ = goal_.target->formats(catalog_, goal_.capability);
    for (const Part side : kParts) {
      for (const int number : catalog_.NumbersOf(side)) {
        if (number != 0) seeds_.push_back(catalog_[number]);
      }
    }
  } else {
    seeds_ = space_.Seeds(goal_.budgets);
    for (const Choice& seed : seeds_) {
      if (!MayFail(seed)) catalog_.Add(seed);
    }
  }
  for (const double budget : goal_.budgets) {
    Leader& leader = leaders_.emplace_back(Leader{budget});
    if (!Choose(leader)) RefuseBudget(budget);
    if (const auto presets = Within(PresetArms(), budget); !presets.empty())
      leader.preset = presets[0];
  }
  ChooseForUnraced();
}

void Search::RefuseBudget(double budget) const {
  const Pricing& pricing = catalog_.pricing();
  const double least = LeastPossibleBits();
  std::vector<std::string> sentences{fmt::format(
      "nothing meets a budget of {:.4g} bits{}; the least that is possible is {:.3f} bits, or "
      "{:.4g} GiB at {} tokens",
      budget, goal_.target != nullptr ? std::string(" in ") + goal_.target->name : "",
      std::ceil(1000 * least - kBitsSlack) / 1000, least * pricing.GibPerBit(), pricing.tokens())};
  std::ranges::copy(target_formats_.left_out, std::back_inserter(sentences));
  if (!pricing.Surplus().empty()) sentences.push_back(pricing.Surplus());
  Refuse("{}", fmt::join(sentences, ". "));
}

// The slope of Showing::Score() at the leader.
Cost Search::CostFor(const Leader& leader, const Tilt& tilt) const {
  std::vector<double> weights(sensitivities_.size(), 1);
  for (size_t i = 0; leader.best.raced() && i < weights.size(); ++i)
    weights[i] = leader.best.showing.Ratio(i) + kBitsSlack;
  return [this, weights, tilt](int layer, Part part, int number) {
    double cost = 0;
    for (size_t i = 0; i < weights.size(); ++i)
      cost += weights[i] * sensitivities_[i].KlOf(layer, part, number);
    return tilt[part] * cost;
  };
}

std::vector<Menu> Search::MenusFor(const Cost& cost) const {
  return goal_.target != nullptr ? target_formats_.menus : std::vector{FreeMenu(catalog_, cost)};
}

std::optional<Option> Search::Choose(const Leader& leader, const Tilt& tilt) const {
  const Cost cost = CostFor(leader, tilt);
  return Solve(MenusFor(cost), catalog_, cost, leader.budget);
}

double Search::LeastPossibleBits() const {
  return LeastBits(MenusFor(CostFor({}, {1, 1})), catalog_);
}

Finalist Search::FinalistOf(const Option& option, double budget) const {
  const Assignment& assignment = option.assignment;
  const double most =
      catalog_.pricing().covers_samples() ? budget : catalog_.MeasuredBitsOf(assignment);
  return {catalog_.ArmOf(assignment, ""),
          catalog_.BitsOf(assignment),
          option.flags,
          {},
          most + kBitsSlack};
}

std::vector<Finalist> Search::Within(const std::vector<Arm>& arms, double budget) const {
  std::vector<Finalist> within;
  for (const Arm& given : arms) {
    const std::optional<Arm> arm = space_.Realizable(given);
    if (!arm) continue;
    const double bits = catalog_.pricing().PriceOf(*arm).value_or(INFINITY);
    if (bits <= budget + kBitsSlack) within.push_back({*arm, bits});
  }
  std::ranges::stable_sort(within, std::greater(), &Finalist::bits);
  within.resize(std::min(within.size(), kMostGivenRunners));
  return within;
}

void Search::ChooseForUnraced() {
  for (Leader& leader : leaders_) {
    if (!leader.best.raced()) leader.best = FinalistOf(Choose(leader).value(), leader.budget);
  }
}

void Search::Survey(const std::vector<Choice>& choices) {
  for (Surveyed& found : trials_.Survey(choices))
    catalog_.Add(found.choice, std::move(found.errors), std::move(found.stated_bits));
  ChooseForUnraced();
}

void Search::Breed() {
  if (goal_.target != nullptr) return;
  std::vector<Assignment> in_use;
  in_use.reserve(leaders_.size());
  for (const Leader& leader : leaders_) in_use.push_back(Choose(leader).value().assignment);
  Survey(breeder_.Propose(in_use, kChildrenPerSurvey));
}

void Search::Weigh(int fold) {
  Leader coarse = leaders_[leaders_.size() / 2];
  coarse.budget = std::max(std::min(coarse.budget, kWeighingBits), LeastPossibleBits());
  const std::vector<Assignment> pieces = Pieces(Choose(coarse).value().assignment);
  std::vector<Arm> arms;
  arms.reserve(pieces.size());
  for (const Assignment& piece : pieces) arms.push_back(catalog_.ArmOf(piece, ""));
  const std::vector<Showing> showings = trials_.Run("layers", arms, fold % fold_count_, 1);
  forecasts_.clear();
  const size_t single_layers = std::max(pieces.size(), kParts.size()) - kParts.size();
  for (size_t condition = 0; condition < sensitivities_.size(); ++condition) {
    Sensitivity& sensitivity = sensitivities_[condition];
    double expected = 0;
    double measured = 0;
    for (size_t i = 0; i < single_layers; ++i) {
      expected += sensitivity.KlOf(pieces[i]) / static_cast<double>(single_layers);
      measured += showings[i].Ratio(condition) / static_cast<double>(single_layers);
    }
    for (size_t i = 0; i < pieces.size(); ++i) {
      const double kl = showings[i].Ratio(condition);
      if (i < single_layers)
        forecasts_.emplace_back(sensitivity.KlOf(pieces[i]) / expected, kl / measured);
      sensitivity.Observe(pieces[i], kl);
    }
    sensitivity.Fit();
  }
  ChooseForUnraced();
}

void Search::RunHeat(std::vector<Finalist>& runners, int first_fold) {
  std::vector<Arm> arms;
  arms.reserve(runners.size());
  for (const Finalist& runner : runners) arms.push_back(runner.arm);
  const std::vector<Showing> showings = trials_.Run("race", arms, first_fold, kFoldsPerHeat);
  for (size_t i = 0; i < runners.size(); ++i) runners[i].showing.Add(showings[i]);
  std::erase_if(runners, [](const Finalist& runner) {
    return std::isinf(runner.showing.Score()) || runner.showing.bits > runner.most_measured_bits;
  });
  std::ranges::stable_sort(runners, {},
                           [](const Finalist& runner) { return runner.showing.Score(); });
}

void Search::RacePresets(Leader& leader) {
  std::vector<Finalist> presets = Within(PresetArms(), leader.budget);
  if (presets.size() > 1) RunHeat(presets, 0);
  leader.preset = presets.empty() ? std::nullopt : std::optional(presets[0]);
}

bool Search::Race(Leader& leader, int epoch) {
  std::vector<Finalist> runners;
  const auto enter = [&](Finalist runner) {
    runner.arm.name.clear();
    runner.showing = {};
    if (std::ranges::count(runners, runner.arm, &Finalist::arm) == 0) runners.push_back(runner);
  };
  enter(leader.best);
  // Costs do not quite add, so the finalists differ in what they trust.
  Tilt tilt;
  for (const Part part : kParts) {
    const uint64_t draw = SplitMix64(SplitMix64(goal_.seed) + epoch * kParts.size() + part);
    tilt[part] = std::exp2(static_cast<double>(draw % 1024) / 512 - 1);
  }
  for (const auto& option : {Choose(leader), Choose(leader, tilt)}) {
    if (option) enter(FinalistOf(*option, leader.budget));
  }
  if (epoch == 0 && goal_.target == nullptr) {
    std::vector<Finalist> given = Within(experiment_.arms, leader.budget);
    if (leader.preset) given.push_back(*leader.preset);
    for (const Finalist& runner : given) {
      if (space_.Holds(runner.arm)) enter(runner);
    }
  }
  if (runners.size() == 1 && leader.best.raced()) return false;
  for (int fold = 0; fold < fold_count_ && !runners.empty(); fold += kFoldsPerHeat) {
    if (fold > 0) runners.resize(std::min(runners.size(), fold == kFoldsPerHeat ? size_t{3} : 2));
    RunHeat(runners, fold);
  }
  if (runners.empty()) return false;
  // The leader may have lost on the first folds alone.
  const double before = leader.best.raced() ? leader.best.showing.Score() : INFINITY;
  const double score = runners[0].showing.Score();
  if (score < before) leader.best = runners[0];
  return score < (1 - kLeastGain) * before;
}

std::optional<Arm> Search::BestUniform(const Leader& leader) const {
  const std::optional<Option> option =
      Solve({UniformMenu(catalog_)}, catalog_, CostFor(leader, {1, 1}), leader.budget);
  return option ? std::optional(catalog_.ArmOf(option->assignment, "")) : std::nullopt;
}

void Search::Run(const std::function<void()>& on_progress) {
  trials_.Run("pace", {}, 0, 1);
  Survey(seeds_);
  on_progress();
  int idle = 0;
  for (int epoch = 0; idle < kMostIdleEpochs && epoch < kMostEpochs; ++epoch) {
    Breed();
    on_progress();
    // Weighing is the dearest round.
    if (epoch % 2 == 0) Weigh(epoch / 2);
    on_progress();
    Breed();
    ++idle;
    for (Leader& leader : leaders_) {
      on_progress();
      if (epoch == 0) RacePresets(leader);
      if (Race(leader, epoch)) idle = 0;
    }
    on_progress();
  }
  finished_ = idle == kMostIdleEpochs;
}

}  // namespace kvlab
