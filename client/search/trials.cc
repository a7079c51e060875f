#include "client/search/trials.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "client/output/phrases.h"
#include "client/search/space.h"
#include "common/experiment/attachments.h"
#include "common/experiment/layers.h"
#include "common/job/job_plan.h"
#include "common/job/scripts.h"

namespace kvlab {
namespace {

constexpr int kSurveyedFolds = 2;
// Keeps a ratio finite on a model whose cache makes no difference.
constexpr double kLeastKl = 1e-300;

std::string TrialName(size_t place) { return fmt::format("trial-{}", place); }

double SumOfKl(const ArmSummary& arm) {
  if (arm.partial || arm.looks_ahead || !arm.figures) return INFINITY;
  return arm.figures->mean_kl * arm.spans_done;
}

}  // namespace

bool MayFail(const Choice& choice) {
  const Arm arm = choice.Alone("");
  return Scripted(arm) || HasGivenTables(arm);
}

void Showing::Add(const Showing& more) {
  kl.resize(more.kl.size());
  plain4_kl.resize(kl.size());
  for (size_t i = 0; i < kl.size(); ++i) {
    kl[i] += more.kl[i];
    plain4_kl[i] += more.plain4_kl[i];
  }
  bits = std::max(bits, more.bits);
}

double Showing::Ratio(size_t condition) const {
  return kl[condition] / std::max(plain4_kl[condition], kLeastKl);
}

double Showing::Score() const {
  double squares = 0;
  for (size_t i = 0; i < kl.size(); ++i) squares += Ratio(i) * Ratio(i);
  return std::sqrt(squares / static_cast<double>(kl.size()));
}

Trials::Trials(const Folds& folds, CacheShapes caches, RunRound run, std::optional<int64_t> most)
    : folds_(folds), caches_(std::move(caches)), run_(std::move(run)), most_(most) {}

std::vector<Report> Trials::RunGroups(const std::string& stage,
                                      std::vector<std::vector<Arm>> groups, int first, int count,
                                      const Task& task) {
  std::vector<PrepareJob> round;
  int64_t trials = 0;
  for (std::vector<Arm>& arms : groups) {
    for (size_t i = 0; i < arms.size(); ++i) arms[i].name = TrialName(i);
    for (size_t condition = 0; condition < folds_.conditions(); ++condition) {
      Experiment& experiment =
          round.emplace_back(folds_.ToChooseOn(first, count, condition)).experiment;
      experiment.arms = arms;
      experiment.task = task;
      DropUnusedAttachments(experiment);
      trials += std::ssize(PlanJobs(experiment)) - 1;
    }
  }
  if (most_ && done_ + trials > *most_) throw SearchEnds();
  std::vector<Report> reports = run_(stage, std::move(round));
  done_ += trials;
  return reports;
}

std::vector<Showing> Trials::Run(const std::string& stage, std::vector<Arm> arms, int first,
                                 int count) {
  std::vector<Showing> showings(arms.size());
  arms.push_back(Plain4());
  for (const Report& report : RunGroups(stage, {arms}, first, count, Evaluation{})) {
    const std::vector<ArmSummary>& summaries = report.contexts.at(0).arms;
    if (summaries.back().partial) ThrowFailure(report);
    for (size_t i = 0; i < showings.size(); ++i) {
      showings[i].kl.push_back(SumOfKl(summaries[i]));
      showings[i].plain4_kl.push_back(SumOfKl(summaries.back()));
      showings[i].bits = std::max(showings[i].bits, summaries[i].bits.value_or(Bits{}).reading);
    }
  }
  return showings;
}

std::optional<Surveyed> Trials::ReadSurvey(const Choice& choice, size_t place,
                                           const Report* reports) {
  const bool scripted = Scripted(choice.Alone(""));
  const Experiment& experiment = reports->experiment;
  const auto leave_out = [&](const std::string& why) {
    const std::string warning = fmt::format(
        "the search leaves out {}, which {}",
        scripted ? experiment.scripts.at(0).name : experiment.table_sets.at(0).name, why);
    if (std::ranges::count(warnings_, warning) == 0) warnings_.push_back(warning);
    return std::nullopt;
  };
  Surveyed found{choice, Errors(folds_.conditions(), std::vector<double>(caches_.size()))};
  if (scripted) found.stated_bits.resize(caches_.size());
  const std::string name = TrialName(place);
  const std::string_view bits = choice.part == kKeysPart ? kSurveyKeyBits : kSurveyValueBits;
  for (size_t condition = 0; condition < folds_.conditions(); ++condition) {
    const Report& report = reports[condition];
    if (const std::optional<Failure>& failure = report.summary.failure) {
      if (!MayFail(choice)) ThrowFailure(report);
      return leave_out("failed: " + failure->message);
    }
    const auto samples = static_cast<double>(report.experiment.spans.ends.size());
    for (const auto& [sample, row] : report.probes) {
      if (row.probe != name) continue;
      const auto layer =
          std::ranges::find(caches_, row.layer, &CacheShape::layer) - caches_.begin();
      if (row.figure == kSurveyLooksAhead && row.value != 0) return leave_out("looks ahead");
      if (row.figure == kSurveyError)
        found.errors[condition].at(layer) += row.value * row.value / samples;
      if (row.figure == bits && !found.stated_bits.empty())
        found.stated_bits.at(layer) = std::max(found.stated_bits.at(layer), row.value);
    }
  }
  return found;
}

std::vector<Surveyed> Trials::Survey(const std::vector<Choice>& choices) {
  // A fault ends its job, so each choice that may fail has jobs of its own.
  std::vector<std::vector<Arm>> groups;
  std::optional<size_t> shared;
  std::vector<std::pair<size_t, size_t>> places;  // Each choice's group, and its place there.
  for (const Choice& choice : choices) {
    const Arm arm = choice.Alone("");
    const size_t group =
        MayFail(choice) ? groups.size() : shared.emplace(shared.value_or(groups.size()));
    if (group == groups.size()) groups.emplace_back();
    places.emplace_back(group, groups[group].size());
    groups[group].push_back(arm);
  }
  if (groups.empty()) return {};
  const std::vector<Report> reports = RunGroups("survey", groups, 0, kSurveyedFolds, LayerSurvey{});
  std::vector<Surveyed> all;
  for (size_t i = 0; i < choices.size(); ++i) {
    const auto [group, place] = places[i];
    if (auto found = ReadSurvey(choices[i], place, &reports[group * folds_.conditions()]))
      all.push_back(std::move(*found));
  }
  return all;
}

void ThrowFailure(const Report& report) {
  if (const std::optional<Failure>& failure = report.summary.failure)
    Fail(failure->kind, "{} failed: {}", Title(report.summary), failure->message);
}

}  // namespace kvlab
