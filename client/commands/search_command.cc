// `kvctl search`: the rounds, the file of the best so far, and the report on held-out samples.
#include "client/commands/command_helpers.h"
#include "client/commands/round_runner.h"
#include "client/connection/token_reader.h"
#include "client/output/layer_choices.h"
#include "client/output/phrases.h"
#include "client/report/output_file.h"
#include "client/search/findings.h"
#include "common/base/excerpt.h"
#include "common/experiment/attachments.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/job/scripts.h"

namespace kvlab {
namespace {

using Duration = std::chrono::duration<double>;

// The held-out report may take this share of the minutes. It is given a fifth more than it should
// need, and the command ends a little early.
constexpr double kMostReportShare = 0.35;
constexpr double kReportMargin = 1.2;
constexpr double kEndingShare = 0.98;
constexpr Duration kRoundOverhead{3};

// The time that --minutes leaves.
class Hourglass {
 public:
  explicit Hourglass(std::optional<double> minutes) {
    if (minutes) whole_ = Duration(60 * *minutes);
  }

  bool AllowsForReport(Duration time) const {
    return !whole_ || time <= kMostReportShare * *whole_;
  }

  Deadline End(Duration for_report = {}) const {
    if (!whole_) return std::nullopt;
    const Duration time = kEndingShare * *whole_ - std::min(for_report, kMostReportShare * *whole_);
    return start_ + std::chrono::duration_cast<std::chrono::steady_clock::duration>(time);
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::optional<Duration> whole_;
};

std::string NameAfter(const std::string& name, std::string_view ending) {
  size_t size = std::min<size_t>(name.size(), 64);
  while (ContinuesCharacter(name, size)) --size;
  return name.substr(0, size).append(ending);
}

// Has a worker find the model's shape and the text's length.
Report Prepare(RoundRunner& rounds, const PrepareJob& job, Deadline deadline) {
  PrepareJob bare = WithoutArms(job);
  bare.experiment.name = "search-prepare";
  bare.experiment.survey = true;
  Report prepared = rounds.Run("prepare", {bare}, deadline).at(0);
  ThrowFailure(prepared);
  if (!prepared.model)
    Fail(ErrorKind::kUnavailable, "no worker had read the model when the search was ended");
  if (prepared.dimensions.layer_count == 0)
    Fail(ErrorKind::kUnavailable, "the lab is too old to search; upgrade it");
  return prepared;
}

std::string StandingOf(const Search& search, const Folds& folds) {
  std::vector<std::string> parts;
  for (const Leader& leader : search.leaders()) {
    const Showing& showing = leader.best.showing;
    std::string& part = parts.emplace_back(fmt::format("{:.3f} bits", leader.best.bits));
    for (size_t i = 0; i < showing.kl.size(); ++i)
      part += fmt::format(", {:.3g} of plain4's KL ({})", showing.Ratio(i), folds.ConditionName(i));
    if (!leader.best.raced()) part += ", not yet raced";
  }
  return fmt::format("best so far: {}", fmt::join(parts, "; "));
}

class SearchRun {
 public:
  SearchRun(const Options& options, const Hourglass& time, Draft draft, const PrepareJob& job,
            Coordinator& coordinator, RoundRunner& rounds, const Report& prepared)
      : options_(options),
        time_(time),
        draft_(std::move(draft)),
        experiment_(job.experiment),
        coordinator_(coordinator),
        rounds_(rounds),
        prepared_(prepared),
        goal_(GoalOf(options.search, prepared.dimensions)),
        folds_(job, prepared.dimensions, DepthsToSearch(job.experiment.spans, options.overrides),
               goal_.seed),
        trials_(
            folds_, prepared.dimensions.caches,
            [this](const std::string& stage, std::vector<PrepareJob> round) {
              return rounds_.Resume(stage, std::move(round), prepared_,
                                    time_.End(ReportTime(Ablates())));
            },
            options.search.trials),
        search_(experiment_, prepared.dimensions, goal_, trials_, folds_) {}

  void Choose(LiveView& view) {
    std::string said;
    const auto save = [&] {
      ReplaceOutput(options_.target, File());
      const std::string standing = StandingOf(search_, folds_);
      rounds_.SetStanding(standing);
      if (std::exchange(said, standing) != standing) view.Note(standing);
    };
    save();
    try {
      search_.Run(save);
    } catch (const SearchEnds&) {
      view.Note(fmt::format("the search ends after {} trials", trials_.done()));
    }
    save();
  }

  std::vector<HeldOut> RunHeldOut() {
    std::vector<PrepareJob> round;
    for (size_t i = 0; i < folds_.conditions(); ++i) {
      Experiment& experiment = round.emplace_back(folds_.ToReportOn(i)).experiment;
      experiment.name = NameAfter(experiment.name, i == 0 ? "-best" : "-best-recall");
      experiment.description = "A search's winner, on samples that did not choose it";
      experiment.file_text = File();
      experiment.arms = ArmsToReport(search_, Ablates());
      DropUnusedAttachments(experiment);
    }
    std::vector<HeldOut> runs;
    for (Report& report : rounds_.Run("report", round, time_.End())) {
      HeldOut run{folds_.ConditionName(runs.size()), std::move(report)};
      ReadTokens(coordinator_, run.report, {}, /*with_text=*/false,
                 [&](SpanTokens span) { run.tokens.push_back(std::move(span)); });
      runs.push_back(std::move(run));
    }
    return runs;
  }

  void Present(const std::vector<HeldOut>& runs) const {
    const Format format = options_.format;
    const bool for_people = format == Format::kTable || format == Format::kMarkdown;
    const std::vector<Leader>& leaders = search_.leaders();
    const auto tell = [&](const std::string& line) {
      for_people ? Print(PrintableLines(line)) : Say(line);
    };
    if (for_people && leaders.size() == 1) {
      const LayerChoices layers =
          DescribeLayers(leaders[0].best.arm, experiment_, prepared_.dimensions.caches,
                         CountedSpan(prepared_.dimensions, goal_.at));
      Print(Render(layers.table, format) + '\n');
      for (const std::string& line : layers.legend) tell(line);
      Print("\n");
    }
    Print(Render(HeldOutTable(leaders, runs, for_people), format) + (for_people ? "\n" : ""));
    for (const std::string& line : Remarks()) tell(line);
    if (const std::string line = ForecastLine(search_.forecasts()); !line.empty()) tell(line);
    for (const std::string& warning : Warnings(runs)) tell("Warning: " + warning);
    tell(fmt::format("Wrote {}. `kvctl report {}` plots the held-out run", options_.target,
                     runs[0].report.summary.id));
  }

 private:
  Duration ReportTime(bool ablations) const {
    const size_t passes =
        (CountArmsToReport(goal_.budgets.size(), ablations) + 1) * folds_.CountReported();
    return kReportMargin * rounds_.TimeFor(static_cast<double>(passes)) + kRoundOverhead;
  }

  bool Ablates() const { return time_.AllowsForReport(ReportTime(true)); }

  // They hold no time and no id, so the file is the same whenever the search is.
  std::vector<std::string> Remarks() const {
    std::vector<std::string> lines{
        fmt::format("Found by kvctl search with --seed {} --trials {}, on {}", goal_.seed,
                    trials_.done(), folds_.Describe())};
    for (const Leader& leader : search_.leaders()) {
      const std::string name = WinnerName(search_.leaders(), leader);
      lines.push_back(fmt::format(
          "{} takes at most {:.4f} bits at {} tokens, of a budget of {:.4g}", name,
          leader.best.bits, CountedSpan(prepared_.dimensions, goal_.at).length, leader.budget));
      if (goal_.target != nullptr)
        lines.push_back(
            fmt::format("Flags of {} for {}: {}", goal_.target->name, name, leader.best.flags));
    }
    if (goal_.target != nullptr) lines.emplace_back(goal_.target->caveat);
    return lines;
  }

  std::string File() const { return WinnersToml(draft_, search_.leaders(), Remarks()); }

  std::vector<std::string> Warnings(const std::vector<HeldOut>& runs) const {
    std::vector<std::string> warnings = folds_.warnings();
    const auto add = [&](const std::string& warning) {
      if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
    };
    std::ranges::for_each(trials_.warnings(), add);
    if (const int64_t measured = prepared_.dimensions.shortest_length;
        goal_.at && *goal_.at != measured) {
      add(
          fmt::format("the table is of {} tokens, where windows and evictions count for another "
                      "share than at {}",
                      measured, *goal_.at));
    }
    for (const Leader& leader : search_.leaders()) {
      if (!leader.best.raced()) add("the search ended before it had raced its finalists");
      if (Evicts(leader.best.arm)) {
        add("a winner evicts once the context is read, and its bits are counted from then on; "
            "--no-eviction keeps every token");
      }
      if (HasGivenTables(leader.best.arm))
        add("a winner has given tables, which may have seen the held-out text");
      if (QuantizesByScript(leader.best.arm))
        add("a winner has a script, whose bits are its own word");
    }
    for (const HeldOut& run : runs) {
      std::ranges::for_each(run.report.warnings, add);
      const ExperimentSummary& summary = run.report.summary;
      if (summary.jobs.cancelled > 0)
        add(fmt::format("{} was cut short; `kvctl retry {}` finishes it", Title(summary),
                        summary.id));
    }
    return warnings;
  }

  const Options& options_;
  const Hourglass& time_;
  Draft draft_;
  const Experiment& experiment_;
  Coordinator& coordinator_;
  RoundRunner& rounds_;
  const Report& prepared_;
  Goal goal_;
  Folds folds_;
  Trials trials_;
  Search search_;
};

}  // namespace

ExitCode SearchCommand(const Options& options) {
  const Hourglass time(options.search.minutes);
  CheckSearchFlags(options.search);
  CheckOutput(options.target);
  Draft draft = ApplyOverrides(OpenExperiment(options.experiment), options.overrides,
                               std::filesystem::current_path());
  PrepareJob job = FreezeWithProgress(draft, options);
  Experiment& experiment = job.experiment;
  experiment.spans.contexts = {std::ranges::max(experiment.spans.contexts)};

  Coordinator coordinator(options.server);
  coordinator.RenewWorker();
  LiveView view;
  RoundRunner rounds(coordinator, options.queueing, view);
  const InterruptAdvice advice(
      fmt::format("{} holds the best so far; the queued round goes on, and without --fresh the "
                  "same command takes the search up again",
                  options.target));
  const Report prepared = Prepare(rounds, job, time.End());
  experiment = ResolveLayers(std::move(experiment), prepared.dimensions.caches);
  CheckFitsCaches(experiment, prepared.dimensions.caches);
  experiment.model.revision = draft.experiment.model.revision =
      prepared.model.value().spec.revision;

  SearchRun run(options, time, std::move(draft), job, coordinator, rounds, prepared);
  run.Choose(view);
  const std::vector<HeldOut> held_out = run.RunHeldOut();
  view.Clear();
  run.Present(held_out);
  for (const HeldOut& one : held_out) ThrowFailure(one.report);
  return ExitCode::kDone;
}

}  // namespace kvlab
