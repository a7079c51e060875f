#include "client/commands/commands.h"

#include <algorithm>

#include "client/commands/backup_file.h"
#include "client/commands/command_helpers.h"
#include "client/commands/live_view.h"
#include "client/commands/planning.h"
#include "client/commands/preset_list.h"
#include "client/commands/submission.h"
#include "client/connection/coordinator.h"
#include "client/connection/token_reader.h"
#include "client/data/freeze.h"
#include "client/output/compare.h"
#include "client/output/listings.h"
#include "client/output/phrases.h"
#include "client/output/study.h"
#include "client/output/token_tables.h"
#include "client/report/output_file.h"
#include "client/web/web_server.h"
#include "common/base/spelling.h"
#include "common/reader/built_in.h"

namespace kvlab {
namespace {

std::string Submit(Coordinator& coordinator, const PrepareJob& job, const SubmitOptions& queueing) {
  coordinator.RenewWorker();
  const ExperimentSummary summary =
      coordinator.lab().Submit(job.experiment, TextsToSend(job), queueing);
  Say(fmt::format("submitted {}: {} jobs", Title(summary), summary.jobs.total()));
  return std::to_string(summary.id);
}

// Returns when the experiment has finished.
ExperimentStatus Follow(Coordinator& coordinator, const Options& options, const std::string& id,
                        bool quiet) {
  const InterruptAdvice advice(fmt::format(
      "experiment {0} goes on: `kvctl{1} watch {0}` follows it, `kvctl{1} results {0}` prints its "
      "table, `kvctl{1} cancel {0}` stops it",
      id, options.server.empty() ? "" : " --server " + options.server));
  LiveView view;
  ExperimentStatus last;
  bool lost = false;
  const auto show = [&](const ExperimentStatus& status) {
    lost = false;
    WarnOfIdleCards(coordinator, status, view);
    if (status.summary.finished()) return;
    coordinator.EnsureWorker();
    if (!quiet) view.Show(status.fraction, LiveLines(status), PlainLine(status));
  };
  coordinator.RideOut([&] { last = coordinator.lab().WatchStatus(id, show); },
                      [&] {
                        if (!lost) view.Note("the coordinator is away; waiting for it to return");
                        lost = true;
                      });
  if (!quiet && last.summary.state == ExperimentState::kDone) view.Note(Headline(last));
  return last;
}

// Throws if the experiment failed, with its first failed job's cause and kind.
void ThrowIfFailed(const ExperimentStatus& status) {
  const ExperimentSummary& summary = status.summary;
  if (summary.state != ExperimentState::kFailed) return;
  const Failure failure = summary.failure.value_or(Failure{});
  const auto job = std::ranges::find(status.jobs, JobState::kFailed, &JobStatus::state);
  std::string where = job == status.jobs.end() ? "a job" : Describe(job->key);
  if (summary.jobs.failed > 1) where += fmt::format(" and {} more jobs", summary.jobs.failed - 1);
  std::string advice;
  if (!failure.detail.empty())
    advice = fmt::format("; `kvctl status {}` shows the traceback", summary.id);
  if (failure.kind != ErrorKind::kBadInput)
    advice += fmt::format("; `kvctl retry {}` tries again", summary.id);
  Fail(failure.kind, "{} failed in {}: {}{}", Title(summary), where, failure.message, advice);
}

void ThrowUnlessDone(const ExperimentStatus& status) {
  ThrowIfFailed(status);
  if (status.summary.state == ExperimentState::kDone) return;
  Fail(ErrorKind::kCancelled, "{} was cancelled; `kvctl retry {}` resumes it",
       Title(status.summary), status.summary.id);
}

void PrintRendered(const RenderedResults& results) {
  Print(results.data);
  for (const std::string& caveat : results.caveats) Say(caveat);
}

void PrintResults(Coordinator& coordinator, const Report& report, const ExperimentStatus& status,
                  const Options& options) {
  if (options.table == ResultsTable::kTokens) {
    TokensWriter writer(options.format);
    ReadTokens(coordinator, report, options.shown_arms, /*with_text=*/true,
               [&](const SpanTokens& span) { Print(writer.Next(span)); });
    return PrintRendered(RenderedResults{writer.End(), CaveatLines(report, status.jobs)});
  }
  std::vector<ArmStatistics> statistics;
  if (NeedsStatistics(options.format, options.table)) {
    coordinator.RideOut(
        [&] { statistics = ReadStatistics(coordinator, report, options.shown_arms); });
  }
  PrintRendered(RenderResults(report, status.jobs, options.format, options.table, statistics));
}

Report ReportWithResults(Coordinator& coordinator, const std::string& id) {
  Report report = coordinator.lab().GetReport(id);
  if (report.experiment.dump()) {
    Refuse("{} is a dump, which has no results; `kvctl dump` writes its files",
           Title(report.summary));
  }
  return report;
}

ExitCode Checked(const Report& report, const Options& options) {
  if (!options.check) return ExitCode::kDone;
  const auto any = [&](Verdict verdict) {
    return std::ranges::count(report.contexts, verdict, &ContextReport::verdict) > 0;
  };
  if (any(Verdict::kFail)) return ExitCode::kVerdictFail;
  if (any(Verdict::kOpen)) {
    Fail(ErrorKind::kUnavailable, "--check: the verdict of {} is still OPEN",
         Title(report.summary));
  }
  if (any(Verdict::kSkipped)) Say("Warning: --check lets a verdict by that no bar could decide");
  return ExitCode::kDone;
}

ExitCode FollowCommand(const Options& options, bool quiet) {
  Coordinator coordinator(options.server);
  const std::string id = FindId(Resumed(coordinator), options.experiment);
  ThrowUnlessDone(Follow(coordinator, options, id, quiet));
  return ExitCode::kDone;
}

}  // namespace

ExitCode PlanCommand(const Options& options) {
  PrintRendered(PlanSubmission(options));
  return ExitCode::kDone;
}

ExitCode QuantizersCommand(const Options& options) {
  Print(ListPresets(options));
  return ExitCode::kDone;
}

ExitCode SubmitCommand(const Options& options) {
  const PrepareJob job = ReadSubmission(options);
  Coordinator coordinator(options.server);
  const std::string id = Submit(coordinator, job, options.queueing);
  Print(id + '\n');
  coordinator.HandToWorker(id);
  return ExitCode::kDone;
}

ExitCode RunCommand(const Options& options) {
  const PrepareJob job = ReadSubmission(options);
  Coordinator coordinator(options.server);
  const std::string id = Submit(coordinator, job, options.queueing);
  coordinator.EnsureWorker();
  const ExperimentStatus status = Follow(coordinator, options, id, /*quiet=*/false);
  Report report;
  coordinator.RideOut([&] { report = coordinator.lab().GetReport(id); });
  if (!report.spans.empty() || !report.probes.empty()) {
    PrintResults(coordinator, report, status, options);
  }
  ThrowUnlessDone(status);
  return Checked(report, options);
}

ExitCode ResultsCommand(const Options& options) {
  if (!options.shown_arms.empty() && options.table != ResultsTable::kStats &&
      options.table != ResultsTable::kTokens) {
    Refuse("--arms needs --table stats or --table tokens");
  }
  Coordinator coordinator(options.server);
  const std::string id = FindId(Resumed(coordinator), options.experiment);
  const Report report = ReportWithResults(coordinator, id);
  const ExperimentStatus status = coordinator.lab().GetBriefStatus(id);
  PrintResults(coordinator, report, status, options);
  ThrowIfFailed(status);
  return Checked(report, options);
}

ExitCode ReportCommand(const Options& options) {
  const std::optional<std::string>& file = options.report_file;
  if (file) CheckOutput(*file);
  ReportFormat format = options.report_format.value_or(ReportFormat::kHtml);
  if (file && !options.report_format) format = FormatOfFile(*file);
  Coordinator coordinator(options.server);
  const std::string id = FindId(Resumed(coordinator), options.experiment);
  const Report report = ReportWithResults(coordinator, id);
  const ExperimentStatus status = coordinator.lab().GetBriefStatus(id);
  const std::string text =
      RenderReport(report, status.jobs, ReadStatistics(coordinator, report), format);
  if (file) {
    ReplaceOutput(*file, text);
    Say(fmt::format("wrote {}: {}, {}", *file, Title(report.summary), Standing(report.summary)));
  } else {
    Print(text);
  }
  ThrowIfFailed(status);
  return ExitCode::kDone;
}

ExitCode CompareCommand(const Options& options) {
  const ArmName a = ParseArmName(options.arm_a);
  const ArmName b = ParseArmName(options.arm_b);
  Coordinator coordinator(options.server);
  const Report of_a = coordinator.lab().GetReport(FindId(Resumed(coordinator), a.experiment));
  const Report of_b = a.experiment == b.experiment
                          ? of_a
                          : coordinator.lab().GetReport(FindId(coordinator, b.experiment));
  PrintRendered(RenderComparison({of_a, a.arm, TokensOfArm(coordinator, of_a, a.arm)},
                                 {of_b, b.arm, TokensOfArm(coordinator, of_b, b.arm)},
                                 options.format));
  return ExitCode::kDone;
}

ExitCode WorstCommand(const Options& options) {
  constexpr int64_t kMostTokens = 10'000;
  if (options.count < 1 || options.count > kMostTokens) {
    Refuse("--count is {}; it must be 1 to {}, and `results --table tokens` gives all",
           options.count, kMostTokens);
  }
  const ArmName name = ParseArmName(options.arm_a);
  Coordinator coordinator(options.server);
  const Report report = coordinator.lab().GetReport(FindId(Resumed(coordinator), name.experiment));
  WorstTokens worst(options.count);
  size_t spans = 0;
  ReadTokens(coordinator, report, {name.arm}, /*with_text=*/true, [&](const SpanTokens& span) {
    worst.Add(span);
    ++spans;
  });
  if (spans == 0) Refuse("{} has no result of {}", Title(report.summary), Quoted(name.arm));
  Print(RenderWorst(name.arm, worst.tokens(), options.format));
  const size_t planned = report.contexts.size() * report.experiment.spans.ends.size();
  if (spans < planned) Say(fmt::format("only {} of its {} spans have run", spans, planned));
  return ExitCode::kDone;
}

ExitCode ListCommand(const Options& options) {
  const ListFilter& filter = options.listed;
  if (filter.count && *filter.count < 1)
    Refuse("--count is {}; it must be 1 or more", *filter.count);
  Coordinator coordinator(options.server);
  const std::vector<ExperimentSummary> all = Resumed(coordinator).lab().ListExperiments();
  Print(Render(ExperimentsTable(Filtered(all, filter)), options.format));
  // Hidden work holds the workers too, and its id is needed to cancel it.
  const std::string hidden = filter.rounds ? "" : UnfinishedRoundsLine(all);
  if (!hidden.empty() && options.format == Format::kTable) Say(hidden);
  return ExitCode::kDone;
}

ExitCode IdCommand(const Options& options) {
  Coordinator coordinator(options.server);
  Print(FindId(coordinator, options.experiment) + '\n');
  return ExitCode::kDone;
}

ExitCode StatusCommand(const Options& options) {
  Coordinator coordinator(options.server);
  const ExperimentStatus status =
      coordinator.lab().GetStatus(FindId(Resumed(coordinator), options.experiment));
  Print(RenderStatus(status, options.attempts, options.format));
  return ExitCode::kDone;
}

ExitCode WatchCommand(const Options& options) { return FollowCommand(options, /*quiet=*/false); }

ExitCode WaitCommand(const Options& options) { return FollowCommand(options, /*quiet=*/true); }

ExitCode RetryCommand(const Options& options) {
  Coordinator coordinator(options.server);
  const std::string id = FindId(coordinator, options.experiment);
  coordinator.RenewWorker();
  const Change change = coordinator.lab().Retry(id);
  Say(fmt::format("{}: {} jobs queued again", Title(change.summary), change.jobs));
  coordinator.HandToWorker(id);
  return ExitCode::kDone;
}

ExitCode ShowCommand(const Options& options) {
  Coordinator coordinator(options.server);
  Print(RenderFrozen(
      coordinator.lab().GetExperiment(FindId(Resumed(coordinator), options.experiment))));
  return ExitCode::kDone;
}

ExitCode WorkersCommand(const Options& options) {
  Coordinator coordinator(options.server);
  Print(Render(WorkersTable(Resumed(coordinator).lab().ListWorkers()), options.format));
  return ExitCode::kDone;
}

ExitCode WebCommand(const Options& options) {
  Coordinator coordinator(options.server);
  ServeLab(coordinator, options.port, [](const std::string& url) {
    Print(url + '\n');
    Say("the lab is at that address until Ctrl-C");
  });
  return ExitCode::kDone;
}

ExitCode CancelCommand(const Options& options) {
  if (options.experiment.empty()) Refuse("cancel needs an experiment's id or name");
  Coordinator coordinator(options.server);
  const Change change = coordinator.lab().Cancel(FindId(coordinator, options.experiment));
  Say(fmt::format("{}: {} jobs cancelled", Title(change.summary), change.jobs));
  Resumed(coordinator);
  return ExitCode::kDone;
}

ExitCode DrainCommand(const Options& options) {
  Coordinator coordinator(options.server);
  for (const WorkerStatus& status : coordinator.lab().Drain(options.target)) {
    Say(fmt::format("{} on {} leaves {}", status.worker.name, status.worker.device,
                    status.job ? "after " + Describe(*status.job) : "now"));
  }
  return ExitCode::kDone;
}

ExitCode BackupCommand(const Options& options) {
  BackupFile file(options.target);
  Coordinator coordinator(options.server);
  coordinator.lab().Backup([&](std::string_view bytes) { file.Append(bytes); });
  Say(fmt::format("wrote {}: {}", options.target, BytesText(file.Commit())));
  return ExitCode::kDone;
}

}  // namespace kvlab
