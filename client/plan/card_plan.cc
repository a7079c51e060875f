#include "client/plan/card_plan.h"

#include <algorithm>

#include "client/plan/plan.h"
#include "common/base/spelling.h"
#include "common/experiment/layers.h"
#include "common/experiment/match_bits.h"
#include "engine/exported/runnable.h"
#include "engine/fit/tables.h"

namespace kvlab {
namespace {

// Keys on the "trellis" grid are fitted for a sequence length, and their cache cannot hold more
// tokens than that. This struct says which lengths an arm's keys are fitted for.
struct KeysFit {
  std::optional<int64_t> stated;  // The shortest length set by `longest` or by a saved table.
  bool unstated = false;          // Whether some keys are fitted for the experiment's longest span.
};

KeysFit KeysFitOf(const Arm& arm, const Experiment& experiment, const ModelConfig& config) {
  KeysFit fit;
  for (const int layer : CacheLayers(config)) {
    for (const bool high : {false, true}) {
      const CodecUse use = UseOf(arm, Side::kKeys, high, layer);
      if (!use.codec.packed()) continue;
      int64_t longest = use.codec.longest;
      if (!use.codec.tables.empty()) {
        for (const Table& table : GivenTables(use, config, layer, experiment.table_sets)) {
          if (table.name != TablePrefix(use) + "longest") continue;
          longest = static_cast<int64_t>(std::clamp<float>(table.values.at(0), 1, kMaxSpanTokens));
        }
      }
      if (longest > 0) fit.stated = std::min(longest, fit.stated.value_or(longest));
      fit.unstated |= longest == 0;
    }
  }
  return fit;
}

// `limit` is the longest context that the arm could have on a card of any size.
ArmOnCard PlaceOnCard(const RunningModel& model, const Arm& arm, LengthLimit limit,
                      const CardQuestion& question) {
  const auto has_room = [&](int64_t tokens) {
    return model.MemoryFor(arm, tokens).total() <= question.gib * kBytesPerGib;
  };
  if (!has_room(limit.tokens)) {
    int64_t too_many = limit.tokens;
    limit = {0, "memory"};
    while (too_many - limit.tokens > 1) {
      const int64_t middle = (limit.tokens + too_many) / 2;
      (has_room(middle) ? limit.tokens : too_many) = middle;
    }
  }
  const int64_t tokens = question.at.value_or(std::max<int64_t>(limit.tokens, 1));
  return {limit, tokens, model.MemoryFor(arm, tokens), tokens <= limit.tokens};
}

}  // namespace

CardPlan PlanOnCard(const Plan& plan, const CardQuestion& question) {
  if (!plan.model) Refuse("--card-gib cannot be answered. {}", fmt::join(plan.missing, ". "));
  const Experiment& experiment = plan.experiment;
  const ModelConfig& config = plan.model->config;
  const RunningModel model(config, experiment.model.weights, question.prefill_chunk);
  CardPlan card{.question = question, .notes = model.Assumptions()};
  std::vector<std::string> fitted_for_spans;
  for (const ArmPlan& row : plan.arms) {
    const Arm arm = ResolveArm(experiment, *std::ranges::find(experiment.arms, row.arm, &Arm::name),
                               model.caches(), CountedSpan(experiment.spans, row.context));
    const bool is_first_row = row.context == plan.arms.front().context;
    if (const std::string why = WhyNotRunnable(arm, model.caches()); !why.empty()) {
      if (is_first_row) card.notes.push_back(fmt::format("{} cannot run: {}", arm.name, why));
      card.arms.emplace_back();
      continue;
    }
    const KeysFit fit = KeysFitOf(arm, experiment, config);
    LengthLimit limit = model.Positions();
    if (fit.stated && *fit.stated < limit.tokens) limit = {*fit.stated, "longest"};
    card.arms.emplace_back(PlaceOnCard(model, arm, limit, question));
    if (fit.unstated && is_first_row) fitted_for_spans.push_back(arm.name);
  }
  if (!fitted_for_spans.empty()) {
    card.notes.push_back(
        fmt::format("To run past the experiment's longest span, these arms' keys need the setting "
                    "`longest`: {}",
                    FewNames(fitted_for_spans)));
  }
  return card;
}

}  // namespace kvlab
