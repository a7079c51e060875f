#include "client/search/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/split_mix.h"
#include "common/experiment/layers.h"

namespace kvlab {
namespace {

// At most this many presets, and as many of the experiment's own arms, are measured as candidates.
constexpr size_t kMostGivenFinalists = 5;
// An epoch is one iteration of the search's main loop. The search keeps a best arm for each budget.
// It ends after kMostIdleEpochs epochs in a row in which none of those arms improved by the
// fraction kLeastGain.
constexpr int kMostIdleEpochs = 3;
constexpr double kLeastGain = 0.01;
constexpr int kMostEpochs = 24;
// The presets are measured only in this epoch, since they are seldom close to the best arm.
constexpr int kPresetsEpoch = 2;
// An arm whose layers differ in more than their bits is more complex, so it beats a simpler arm
// only if its KL is lower by this fraction.
constexpr double kLeastGainOfMixing = 0.05;
// Each layer's effect on KL is measured with a budget of at most this many bits per value, so that
// the effect rises above noise. If no cache can be that small, the least possible budget is used.
constexpr double kSensitivityBits = 2;
constexpr double kBitsSlack = 1e-9;

bool MixesFormats(const Arm& arm) {
  return std::ranges::any_of(kParts, [&](Part part) {
    std::vector<Choice> formats;
    for (const Quantizer* quantizer : QuantizersOf(arm, SideOf(part))) {
      if (quantizer->codec.quantizes()) formats.push_back(Choice{part, *quantizer}.Format());
    }
    return std::ranges::adjacent_find(formats, std::not_equal_to()) != formats.end();
  });
}

// Returns the presets, except kvlab's own format (the "trellis" grid), which the search tunes.
std::vector<Arm> PublishedArms() {
  std::vector<Arm> arms = PresetArms();
  std::erase_if(arms, [](const Arm& arm) { return arm.keys.codec.packed(); });
  return arms;
}

}  // namespace

Search::Search(const Experiment& experiment, const Pricing& pricing, Goal goal, Trials& trials,
               const Folds& folds)
    : experiment_(experiment),
      goal_(std::move(goal)),
      trials_(trials),
      folds_(folds),
      space_(experiment, pricing, goal_.budgets),
      catalog_(pricing),
      sensitivity_(catalog_.layers()) {
  if (goal_.target != nullptr) {
    if (IsLatent(pricing.caches())) {
      Refuse(
          "--for is not supported with this model's latent attention, whose formats in {} kvlab "
          "does not know",
          goal_.target->name);
    }
    target_formats_ = goal_.target->formats(catalog_, CapabilityOf(goal_.card));
    for (const Part side : kParts) {
      for (const int number : catalog_.NumbersOf(side)) {
        if (number != 0) seeds_.push_back(catalog_[number]);
      }
    }
  } else {
    seeds_ = space_.Seeds();
    std::vector<Surveyed> guesses;
    for (const Choice& seed : seeds_) {
      if (!MayFail(seed)) guesses.push_back({seed});
    }
    Add(std::move(guesses));
  }
  for (const double budget : goal_.budgets) {
    const std::string name =
        goal_.budgets.size() == 1 ? "best" : fmt::format("best-{:.4g}", budget);
    Leader& leader = leaders_.emplace_back(Leader{name, budget});
    if (!Choose(leader)) RefuseBudget(budget);
    if (const auto presets = Within(PublishedArms(), budget); !presets.empty())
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
  std::ranges::copy(goal_.derivation, std::back_inserter(sentences));
  std::ranges::copy(target_formats_.left_out, std::back_inserter(sentences));
  if (!pricing.Surplus().empty()) sentences.push_back(pricing.Surplus());
  Refuse("{}", fmt::join(sentences, ". "));
}

// Returns a function that estimates how much KL a quantizer would add in one layer, from the error
// that Trials::Survey() measured for it. The estimate is a weighted sum over plain text and each
// recall depth. The worse the best arm does on one of those tests, relative to plain4, the more
// weight that test gets.
Cost Search::CostFor(const Leader& leader, const PartWeights& part_weights) const {
  std::vector<double> weights;
  for (size_t i = 0; i < folds_.conditions(); ++i) {
    double predicted = 1e-300;
    for (int layer = 0; layer < catalog_.layers(); ++layer) {
      for (const Part part : kParts) {
        const int number = catalog_.Find(
            {part, QuantizerAt(leader.best.arm, SideOf(part), catalog_.caches()[layer].layer)});
        predicted += sensitivity_.FactorOf(layer) * catalog_.ErrorOf(number, i, layer);
      }
    }
    const double ratio = leader.best.raced() ? leader.best.measured.Ratio(i) + kBitsSlack : 1;
    weights.push_back(predicted > 1e-300 ? ratio * ratio / predicted : 1);
  }
  return [this, weights, part_weights](int layer, Part part, int number) {
    double cost = 0;
    for (size_t i = 0; i < weights.size(); ++i)
      cost += weights[i] * catalog_.ErrorOf(number, i, layer);
    return part_weights[part] * sensitivity_.FactorOf(layer) * cost;
  };
}

std::vector<Knapsack> Search::KnapsacksFor(const Cost& cost) const {
  return goal_.target != nullptr ? target_formats_.knapsacks
                                 : std::vector{PerLayerKnapsack(catalog_, cost)};
}

std::optional<Option> Search::Choose(const Leader& leader, const PartWeights& part_weights,
                                     bool may_mix) const {
  const Cost cost = CostFor(leader, part_weights);
  std::optional<Option> free = Solve(KnapsacksFor(cost), catalog_, cost, leader.budget);
  if (!free || goal_.target != nullptr) return free;
  const PartFormats formats = BestFormats(catalog_, cost, free->assignment);
  std::optional<Option> simple =
      Solve({PerLayerKnapsack(catalog_, cost, formats)}, catalog_, cost, leader.budget);
  if (!simple) return free;
  const bool gains =
      CostOf(free->assignment, cost) < (1 - kLeastGainOfMixing) * CostOf(simple->assignment, cost);
  return may_mix && gains ? free : simple;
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

void Search::Add(std::vector<Surveyed> found) {
  // A quantizer on the "trellis" grid appears in `found` several times in a row, with rising bits.
  // This collects those entries' catalog numbers, so that AddRates() can interpolate between them.
  std::vector<int> numbers;
  for (size_t i = 0; i < found.size(); ++i) {
    const Choice& choice = found[i].choice;
    const int number =
        catalog_.Add(choice, std::move(found[i].errors), std::move(found[i].stated_bits));
    if (!choice.quantizer.codec.packed() || choice.quantizer.scripted()) continue;
    numbers.push_back(number);
    if (i + 1 == found.size() || found[i + 1].choice.Format() != choice.Format())
      catalog_.AddRates(std::exchange(numbers, {}), space_.RatesOf(choice));
  }
}

void Search::Survey(const std::vector<Choice>& choices) {
  surveyed_.insert(surveyed_.end(), choices.begin(), choices.end());
  Add(trials_.Survey(choices));
  ChooseForUnraced();
}

void Search::SurveyNeighbours() {
  if (goal_.target != nullptr) return;
  std::set<int> in_use;
  for (const Leader& leader : leaders_) {
    const Option option = Choose(leader).value();
    for (const auto& layer : option.assignment) in_use.insert(layer.begin(), layer.end());
  }
  in_use.erase(0);
  std::vector<Choice> choices;
  for (const int number : in_use) {
    for (const Choice& choice : space_.Neighbours(catalog_[number])) {
      if (std::ranges::count(surveyed_, choice) + std::ranges::count(choices, choice) == 0)
        choices.push_back(choice);
    }
  }
  Survey(choices);
}

void Search::Weigh(int fold) {
  Leader coarse = leaders_[leaders_.size() / 2];
  coarse.budget = std::max(std::min(coarse.budget, kSensitivityBits), LeastPossibleBits());
  sensitivity_.Observe(trials_.Weigh(catalog_, Choose(coarse).value().assignment, fold));
  ChooseForUnraced();
}

double Search::ScoreOf(const Finalist& finalist) const {
  const bool mixes = goal_.target == nullptr && MixesFormats(finalist.arm);
  return finalist.measured.Score() / (mixes ? 1 - kLeastGainOfMixing : 1);
}

void Search::RaceOnFolds(std::vector<Finalist>& finalists, int folds) {
  std::vector<Arm> arms;
  arms.reserve(finalists.size());
  for (const Finalist& finalist : finalists) arms.push_back(finalist.arm);
  const std::vector<MeasuredKl> measurements = trials_.Run("race", arms, folds);
  for (size_t i = 0; i < finalists.size(); ++i) finalists[i].measured = measurements[i];
  std::erase_if(finalists, [](const Finalist& finalist) {
    return std::isinf(finalist.measured.Score()) ||
           finalist.measured.bits > finalist.most_measured_bits;
  });
  std::ranges::stable_sort(finalists, {},
                           [&](const Finalist& finalist) { return ScoreOf(finalist); });
}

void Search::RacePresets(Leader& leader) {
  std::vector<Finalist> presets = Within(PublishedArms(), leader.budget);
  if (presets.size() > 1) RaceOnFolds(presets, 2);
  leader.preset = presets.empty() ? std::nullopt : std::optional(presets[0]);
}

bool Search::Race(Leader& leader, int epoch) {
  std::vector<Finalist> finalists;
  const auto enter = [&](Finalist finalist) {
    finalist.arm.name.clear();
    if (std::ranges::count(finalists, finalist.arm, &Finalist::arm) == 0)
      finalists.push_back(finalist);
  };
  enter(leader.best);
  const Arm earlier = finalists[0].arm;
  // Key and value errors do not simply add up, so one candidate weights the two at random.
  PartWeights part_weights;
  for (const Part part : kParts) {
    const uint64_t draw = SplitMix64(SplitMix64(goal_.seed) + epoch * kParts.size() + part);
    part_weights[part] = std::exp2(static_cast<double>(draw % 1024) / 512 - 1);
  }
  if (epoch > 0) enter(FinalistOf(Choose(leader).value(), leader.budget));
  if (epoch > 1) enter(FinalistOf(Choose(leader, part_weights).value(), leader.budget));
  enter(FinalistOf(Choose(leader, {1, 1}, /*may_mix=*/true).value(), leader.budget));
  if (epoch <= kPresetsEpoch && goal_.target == nullptr) {
    // Leave out the winners of earlier searches, since they may have been chosen on the samples
    // that this search holds out for its final test.
    std::vector<Arm> arms = experiment_.arms;
    std::erase_if(arms, [](const Arm& arm) {
      return !arm.layers.empty() &&
             (arm.name.starts_with("best") || arm.name.starts_with("earlier-"));
    });
    std::vector<Finalist> given = Within(arms, leader.budget);
    if (leader.preset && epoch == kPresetsEpoch) given.push_back(*leader.preset);
    for (const Finalist& finalist : given) {
      if (space_.Holds(finalist.arm)) enter(finalist);
    }
  }
  RaceOnFolds(finalists, std::min(1 << epoch, folds_.count()));
  if (finalists.empty()) return false;
  const auto before = std::ranges::find(finalists, earlier, &Finalist::arm);
  leader.best = finalists[0];
  return before == finalists.end() || ScoreOf(leader.best) < (1 - kLeastGain) * ScoreOf(*before);
}

std::optional<Arm> Search::BestUniform(const Leader& leader) const {
  const std::optional<Option> option =
      Solve({UniformKnapsack(catalog_)}, catalog_, CostFor(leader, {1, 1}), leader.budget);
  return option ? std::optional(catalog_.ArmOf(option->assignment, "")) : std::nullopt;
}

void Search::Run(const std::function<void()>& on_progress) {
  trials_.Run("pace", {}, 1);
  Survey(seeds_);
  int idle = 0;
  for (int epoch = 0; idle < kMostIdleEpochs && epoch < kMostEpochs; ++epoch) {
    on_progress();
    if (epoch > 0) SurveyNeighbours();
    if (epoch % 2 == 0) Weigh(epoch / 2);
    idle += epoch > 0 ? 1 : 0;
    for (Leader& leader : leaders_) {
      on_progress();
      if (epoch == kPresetsEpoch) RacePresets(leader);
      if (Race(leader, epoch)) idle = 0;
    }
  }
  on_progress();
  finished_ = idle == kMostIdleEpochs;
}

}  // namespace kvlab
