#include "client/search/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/base/split_mix.h"

namespace kvlab {
namespace {

constexpr size_t kMutationsPerSurvey = 48;
constexpr int kFoldsPerStep = 2;
// The search measures at most this many presets, and this many of the experiment's own arms.
constexpr size_t kMostGivenFinalists = 5;
// The search ends after this many iterations in a row that improve no score by kLeastGain (1%).
constexpr int kMostIdleEpochs = 3;
constexpr double kLeastGain = 0.01;
constexpr int kMostEpochs = 24;
// A layer's effect on KL is measured at this many bits or fewer, so that it exceeds rounding noise.
constexpr double kSensitivityBits = 3.5;
constexpr double kBitsSlack = 1e-9;

}  // namespace

Search::Search(const Experiment& experiment, const Pricing& pricing, Goal goal, Trials& trials,
               const Folds& folds)
    : experiment_(experiment),
      goal_(std::move(goal)),
      trials_(trials),
      folds_(folds),
      space_(experiment, pricing.caches(), pricing.dimensions().shortest_context),
      catalog_(pricing),
      mutator_(space_, catalog_, goal_.seed) {
  for (size_t i = 0; i < folds.conditions(); ++i) sensitivities_.emplace_back(catalog_, i);
  if (goal_.target != nullptr) {
    target_formats_ = goal_.target->formats(catalog_, CapabilityOf(goal_.card));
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
    const std::string name =
        goal_.budgets.size() == 1 ? "best" : fmt::format("best-{:.4g}", budget);
    Leader& leader = leaders_.emplace_back(Leader{name, budget});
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

// Returns the predicted cost of a quantizer in a layer: a weighted sum of its KL in each test
// (plain text and recall). The weights are the gradient of MeasuredKl::Score() at the best arm.
Cost Search::CostFor(const Leader& leader, const PartWeights& part_weights) const {
  std::vector<double> weights(sensitivities_.size(), 1);
  for (size_t i = 0; leader.best.raced() && i < weights.size(); ++i)
    weights[i] = leader.best.measured.Ratio(i) + kBitsSlack;
  return [this, weights, part_weights](int layer, Part part, int number) {
    double cost = 0;
    for (size_t i = 0; i < weights.size(); ++i)
      cost += weights[i] * sensitivities_[i].KlOf(layer, part, number);
    return part_weights[part] * cost;
  };
}

std::vector<Knapsack> Search::KnapsacksFor(const Cost& cost) const {
  return goal_.target != nullptr ? target_formats_.knapsacks
                                 : std::vector{PerLayerKnapsack(catalog_, cost)};
}

std::optional<Option> Search::Choose(const Leader& leader, const PartWeights& part_weights) const {
  const Cost cost = CostFor(leader, part_weights);
  return Solve(KnapsacksFor(cost), catalog_, cost, leader.budget);
}

double Search::LeastPossibleBits() const {
  return LeastBits(KnapsacksFor(CostFor({}, {1, 1})), catalog_);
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
  within.resize(std::min(within.size(), kMostGivenFinalists));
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

void Search::SurveyMutations() {
  if (goal_.target != nullptr) return;
  std::vector<Assignment> in_use;
  in_use.reserve(leaders_.size());
  for (const Leader& leader : leaders_) in_use.push_back(Choose(leader).value().assignment);
  Survey(mutator_.Propose(in_use, kMutationsPerSurvey));
}

void Search::FitSensitivities(int fold) {
  Leader coarse = leaders_[leaders_.size() / 2];
  coarse.budget = std::max(std::min(coarse.budget, kSensitivityBits), LeastPossibleBits());
  const std::vector<Assignment> pieces = SplitByLayerAndPart(Choose(coarse).value().assignment);
  std::vector<Arm> arms;
  arms.reserve(pieces.size());
  for (const Assignment& piece : pieces) arms.push_back(catalog_.ArmOf(piece, ""));
  const std::vector<MeasuredKl> measurements =
      trials_.Run("layers", arms, fold % folds_.count(), 1);
  forecasts_.clear();
  const size_t single_layers = std::max(pieces.size(), kParts.size()) - kParts.size();
  for (size_t condition = 0; condition < sensitivities_.size(); ++condition) {
    Sensitivity& sensitivity = sensitivities_[condition];
    double expected = 0;
    double measured = 0;
    for (size_t i = 0; i < single_layers; ++i) {
      expected += sensitivity.KlOf(pieces[i]) / static_cast<double>(single_layers);
      measured += measurements[i].Ratio(condition) / static_cast<double>(single_layers);
    }
    for (size_t i = 0; i < pieces.size(); ++i) {
      const double kl = measurements[i].Ratio(condition);
      if (i < single_layers)
        forecasts_.emplace_back(sensitivity.KlOf(pieces[i]) / expected, kl / measured);
      sensitivity.Observe(pieces[i], kl);
    }
    sensitivity.Fit();
  }
  ChooseForUnraced();
}

void Search::RaceOnFolds(std::vector<Finalist>& finalists, int first_fold) {
  std::vector<Arm> arms;
  arms.reserve(finalists.size());
  for (const Finalist& finalist : finalists) arms.push_back(finalist.arm);
  const std::vector<MeasuredKl> measurements = trials_.Run("race", arms, first_fold, kFoldsPerStep);
  for (size_t i = 0; i < finalists.size(); ++i) finalists[i].measured.Add(measurements[i]);
  std::erase_if(finalists, [](const Finalist& finalist) {
    return std::isinf(finalist.measured.Score()) ||
           finalist.measured.bits > finalist.most_measured_bits;
  });
  std::ranges::stable_sort(finalists, {},
                           [](const Finalist& finalist) { return finalist.measured.Score(); });
}

void Search::RacePresets(Leader& leader) {
  std::vector<Finalist> presets = Within(PresetArms(), leader.budget);
  if (presets.size() > 1) RaceOnFolds(presets, 0);
  leader.preset = presets.empty() ? std::nullopt : std::optional(presets[0]);
}

bool Search::Race(Leader& leader, int epoch) {
  std::vector<Finalist> finalists;
  const auto enter = [&](Finalist finalist) {
    finalist.arm.name.clear();
    finalist.measured = {};
    if (std::ranges::count(finalists, finalist.arm, &Finalist::arm) == 0)
      finalists.push_back(finalist);
  };
  enter(leader.best);
  // The predictions are inexact, so also try a solution that weights keys and values randomly.
  PartWeights part_weights;
  for (const Part part : kParts) {
    const uint64_t draw = SplitMix64(SplitMix64(goal_.seed) + epoch * kParts.size() + part);
    part_weights[part] = std::exp2(static_cast<double>(draw % 1024) / 512 - 1);
  }
  for (const auto& option : {Choose(leader), Choose(leader, part_weights)}) {
    if (option) enter(FinalistOf(*option, leader.budget));
  }
  if (epoch == 0 && goal_.target == nullptr) {
    std::vector<Finalist> given = Within(experiment_.arms, leader.budget);
    if (leader.preset) given.push_back(*leader.preset);
    for (const Finalist& finalist : given) {
      if (space_.Holds(finalist.arm)) enter(finalist);
    }
  }
  if (finalists.size() == 1 && leader.best.raced()) return false;
  for (int fold = 0; fold < folds_.count() && !finalists.empty(); fold += kFoldsPerStep) {
    if (fold > 0)
      finalists.resize(std::min(finalists.size(), fold == kFoldsPerStep ? size_t{3} : 2));
    RaceOnFolds(finalists, fold);
  }
  if (finalists.empty()) return false;
  // The previous best arm may have been eliminated early by chance. Replace it only if the new arm
  // beats the score that it had on all the samples.
  const double before = leader.best.raced() ? leader.best.measured.Score() : INFINITY;
  const double score = finalists[0].measured.Score();
  if (score < before) leader.best = finalists[0];
  return score < (1 - kLeastGain) * before;
}

std::optional<Arm> Search::BestUniform(const Leader& leader) const {
  const std::optional<Option> option =
      Solve({UniformKnapsack(catalog_)}, catalog_, CostFor(leader, {1, 1}), leader.budget);
  return option ? std::optional(catalog_.ArmOf(option->assignment, "")) : std::nullopt;
}

void Search::Run(const std::function<void()>& on_progress) {
  trials_.Run("pace", {}, 0, 1);
  Survey(seeds_);
  on_progress();
  int idle = 0;
  for (int epoch = 0; idle < kMostIdleEpochs && epoch < kMostEpochs; ++epoch) {
    SurveyMutations();
    on_progress();
    // FitSensitivities() is the most expensive step, so it runs only in every second iteration.
    if (epoch % 2 == 0) FitSensitivities(epoch / 2);
    on_progress();
    SurveyMutations();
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
