#include "client/commands/command_helpers.h"
#include "client/commands/submission.h"
#include "client/connection/token_reader.h"
#include "client/output/study.h"
#include "client/output/token_tables.h"

namespace kvlab {
namespace {

// The options of `run` and `results` that choose what is printed.
struct ResultsFlags {
  explicit ResultsFlags(CommandLine& line) : format(line.AddFormat()) {
    line.AddChoice("--table", table,
                   {"arms", "spans", "probes", "bars", "stats", "layers", "tokens"},
                   "Which table to print. The default is arms and bars, or spans in tsv and csv, "
                   "or all but layers and tokens in json");
    line.add_flag("--check", check,
                  "Exit with 3 if the experiment fails its bars, the pass marks in its file");
  }

  const Format& format;
  ResultsTable table = ResultsTable::kDefault;
  bool check = false;
  std::vector<std::string> arms;  // If it is empty, all arms are shown.
};

std::string Submit(Coordinator& coordinator, const PrepareJob& job, const SubmitOptions& queueing) {
  coordinator.RenewWorker();
  const ExperimentSummary summary =
      coordinator.lab().Submit(job.experiment, TextsToSend(job), queueing);
  Say(fmt::format("submitted {}: {} jobs", Title(summary), summary.jobs.total()));
  return std::to_string(summary.id);
}

ExperimentStatus Follow(Coordinator& coordinator, const std::string& server, const std::string& id,
                        bool quiet) {
  const InterruptAdvice advice(
      fmt::format("experiment {0} keeps running: `kvctl{1} watch {0}` follows it, `kvctl{1} "
                  "results {0}` prints its table, `kvctl{1} cancel {0}` stops it",
                  id, server.empty() ? "" : " --server " + server));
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
  const auto on_lost = [&] {
    if (!std::exchange(lost, true))
      view.Note("the coordinator is unreachable; waiting for it to return");
  };
  coordinator.WithRetries([&] { last = coordinator.lab().WatchStatus(id, show); }, on_lost);
  if (!quiet && last.summary.state == ExperimentState::kDone) view.Note(Headline(last));
  return last;
}

void ThrowUnlessDone(const ExperimentStatus& status) {
  ThrowIfFailed(status);
  if (status.summary.state == ExperimentState::kDone) return;
  Fail(ErrorKind::kCancelled, "{} was cancelled; `kvctl retry {}` resumes it",
       Title(status.summary), status.summary.id);
}

void PrintResults(Coordinator& coordinator, const Report& report, const ExperimentStatus& status,
                  const ResultsFlags& flags) {
  if (flags.table == ResultsTable::kTokens) {
    TokensWriter writer(flags.format);
    ReadTokens(coordinator, report, flags.arms, /*with_text=*/true,
               [&](const SpanTokens& span) { Print(writer.Next(span)); });
    return PrintRendered({writer.End(), CaveatLines(report, status.jobs)});
  }
  std::vector<ArmStatistics> statistics;
  if (NeedsStatistics(flags.format, flags.table))
    coordinator.WithRetries([&] { statistics = ReadStatistics(coordinator, report, flags.arms); });
  PrintRendered(RenderResults(report, status.jobs, flags.format, flags.table, statistics));
}

void CheckVerdicts(const Report& report) {
  const auto any = [&](Verdict verdict) {
    return std::ranges::count(report.contexts, verdict, &ContextReport::verdict) > 0;
  };
  if (any(Verdict::kFail)) throw QuietExit{kExitVerdictFail};
  if (any(Verdict::kOpen)) {
    Fail(ErrorKind::kUnavailable, "--check: the verdict of {} is still OPEN",
         Title(report.summary));
  }
  if (any(Verdict::kSkipped)) Say("Warning: --check ignores a SKIPPED verdict, as no bar applied");
}

void FollowCommand(CommandLine& line, bool quiet) {
  const std::string& name = line.AddExperimentId();
  line.Parse();
  Coordinator coordinator(line.server());
  ThrowUnlessDone(Follow(coordinator, line.server(), FindId(Resumed(coordinator), name), quiet));
}

}  // namespace

void SubmitCommand(CommandLine& line) {
  Submission submission(line);
  submission.AddExtendFlag(line);
  line.Parse();
  const PrepareJob job = submission.ReadTexts(submission.ReadDraft());
  Coordinator coordinator(line.server());
  const std::string id = Submit(coordinator, job, submission.queueing);
  Print(id + '\n');
  coordinator.HandToWorker(id);
}

void RunCommand(CommandLine& line) {
  Submission submission(line);
  submission.AddExtendFlag(line);
  ResultsFlags flags(line);
  line.Parse();
  const PrepareJob job = submission.ReadTexts(submission.ReadDraft());
  Coordinator coordinator(line.server());
  const std::string id = Submit(coordinator, job, submission.queueing);
  coordinator.EnsureWorker();
  const ExperimentStatus status = Follow(coordinator, line.server(), id, /*quiet=*/false);
  Report report;
  coordinator.WithRetries([&] { report = coordinator.lab().GetReport(id); });
  if (!report.spans.empty() || !report.probes.empty())
    PrintResults(coordinator, report, status, flags);
  ThrowUnlessDone(status);
  if (flags.check) CheckVerdicts(report);
}

void WatchCommand(CommandLine& line) { FollowCommand(line, /*quiet=*/false); }

void WaitCommand(CommandLine& line) { FollowCommand(line, /*quiet=*/true); }

void ResultsCommand(CommandLine& line) {
  const std::string& name = line.AddExperimentId();
  ResultsFlags flags(line);
  line.AddList("--arms", flags.arms, "NAME,", "Show only these arms in --table stats or tokens");
  line.Parse();
  if (!flags.arms.empty() && flags.table != ResultsTable::kStats &&
      flags.table != ResultsTable::kTokens) {
    Refuse("--arms needs --table stats or --table tokens");
  }
  Coordinator coordinator(line.server());
  const std::string id = FindId(Resumed(coordinator), name);
  const Report report = ReportWithResults(coordinator, id);
  const ExperimentStatus status = coordinator.lab().GetBriefStatus(id);
  PrintResults(coordinator, report, status, flags);
  ThrowIfFailed(status);
  if (flags.check) CheckVerdicts(report);
}

}  // namespace kvlab
