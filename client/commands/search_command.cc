#include "client/commands/command_helpers.h"
#include "client/commands/round_runner.h"
#include "client/commands/search_setup.h"
#include "client/commands/winner_file.h"
#include "client/connection/token_reader.h"
#include "client/export/export.h"
#include "client/search/findings.h"
#include "client/search/held_out.h"
#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/wire/encoding.h"

namespace kvlab {
namespace {

// Has a worker find the model's shape and the text's length, and returns a report with them.
Report Prepare(RoundRunner& rounds, const PrepareJob& job, Deadline deadline) {
  PrepareJob bare = WithoutArms(job);
  bare.experiment.name = "search-prepare";
  bare.experiment.task = PrepareOnly{};
  Report prepared = rounds.Run("prepare", {bare}, /*hidden=*/true, deadline).at(0);
  ThrowFailure(prepared.summary);
  if (!prepared.model)
    Fail(ErrorKind::kUnavailable, "no worker had read the model when the search was ended");
  return prepared;
}

// Returns a line for each winner, with the command that exports it or the reason that it cannot be
// exported. The command names the experiment that tested the winners on held-out samples, because
// `kvctl delete --rounds` keeps that one.
std::vector<std::string> ExportLines(const Search& search, const Report& held_out,
                                     const std::string& server) {
  const bool is_default = server == Environment("KVLAB_SERVER").value_or("");
  const std::string flag = is_default ? "" : fmt::format(" --server '{}'", server);
  const bool latent = IsLatent(held_out.dimensions.caches);
  std::vector<std::string> lines;
  for (const Leader& leader : search.leaders()) {
    if (const std::string why = WhyNotExportable(held_out, leader.name); !why.empty()) {
      lines.push_back(fmt::format("{} cannot be exported: {}", leader.name, why));
      continue;
    }
    const std::string purpose = latent ? fmt::format("save {}'s settings and tables", leader.name)
                                       : fmt::format("run {} in a program", leader.name);
    lines.push_back(fmt::format(
        "To {4}: kvctl export {1}:{0} -o {2}.safetensors{3}", leader.name, held_out.summary.id,
        search.leaders().size() == 1 ? "cache" : leader.name, flag, purpose));
  }
  return lines;
}

std::string StopSentence(const SearchEnds& end, int64_t jobs) {
  if (!end.trials_needed)
    return "--minutes stopped the search; with more minutes, the same command continues it";
  return fmt::format(
      "--trials stopped the search after {} jobs, since its next round would bring them to {}; "
      "with more trials, the same command continues it",
      jobs, *end.trials_needed);
}

// Runs a search within its time limit, and saves the best arms so far to the output file. The
// constructor's arguments must outlive this object.
class SearchRun {
 public:
  SearchRun(const SearchFlags& flags, const TimeLimit& time, const WinnerFile& file,
            const Draft& draft, const PrepareJob& job, const std::vector<double>& recall,
            RoundRunner& rounds, const Report& prepared)
      : time_(time),
        file_(file),
        draft_(draft),
        rounds_(rounds),
        prepared_(prepared),
        pricing_(PricingOf(flags, prepared.dimensions)),
        folds_(job, prepared.dimensions, recall, flags.seed),
        trials_(
            folds_, prepared.dimensions.caches,
            [this](const std::string& stage, std::vector<PrepareJob> round) {
              return rounds_.Resume(stage, std::move(round), prepared_,
                                    time_.End(HeldOutTime(HasTimeForAblations())));
            },
            flags.trials),
        search_(job.experiment, pricing_, GoalOf(flags, pricing_), trials_, folds_) {}

  const Search& search() const { return search_; }
  // Says which flag's limit stopped Choose(). It is empty if none did.
  const std::string& stop() const { return stop_; }

  // Runs the search. Returns false if the output file was kept because it had a better result.
  bool Choose(LiveView& view) {
    std::string said;
    const auto save = [&](bool ended) {
      const bool saved = file_.Save(WinnersToml(draft_, search_),
                                    {Identity(), trials_.done(), search_.raced(), ended});
      const std::string best = BestSoFarLine(search_);
      rounds_.SetHeadline(best);
      if (std::exchange(said, best) != best) view.Note(best);
      return saved;
    };
    save(/*ended=*/false);
    try {
      search_.Run([&] { save(/*ended=*/false); });
    } catch (const SearchEnds& end) {
      stop_ = StopSentence(end, trials_.done());
      view.Note(fmt::format("stopping at the limit of {}, to test the best so far",
                            end.trials_needed ? "--trials" : "--minutes"));
    }
    return save(/*ended=*/true);
  }

  // Tests the best arms on held-out samples, which the search has not seen. The number of samples
  // is chosen to fit the time left. The test then has no deadline, so every arm completes them all.
  std::vector<HeldOut> RunHeldOut(Coordinator& coordinator) {
    const std::vector<Arm> arms = ArmsToReport(search_, search_.raced() && HasTimeForAblations());
    size_t samples = folds_.CountReported();
    if (const Deadline end = time_.End()) {
      const Duration each = SampleTime(arms.size());
      const double fit = each > Duration() ? (*end - std::chrono::steady_clock::now()) / each : 0;
      samples = static_cast<size_t>(std::clamp(fit, 1.0, static_cast<double>(samples)));
    }
    const std::vector<PrepareJob> round =
        HeldOutExperiments(search_, arms, samples, WinnersToml(draft_, search_));
    std::vector<HeldOut> runs;
    for (Report& report : rounds_.Run("report", round, /*hidden=*/false, std::nullopt)) {
      HeldOut run{folds_.ConditionName(runs.size()), std::move(report)};
      ReadTokens(coordinator, run.report, {}, /*with_text=*/false,
                 [&](SpanTokens span) { run.tokens.push_back(std::move(span)); });
      runs.push_back(std::move(run));
    }
    return runs;
  }

  // Throws if `run` failed, or if it shows that a winner looks ahead or exceeds its budget. Before
  // throwing, it restores the winner that the output file held before this search. If there was no
  // such winner, it marks the file FAILED.
  void Check(const HeldOut& run) const {
    const bool failed = run.report.summary.failure.has_value();
    const std::string fault =
        failed ? "the run on the held-out samples failed" : FaultOfWinners(search_, run);
    if (!fault.empty() && !file_.Restore()) {
      file_.Save(fmt::format("# FAILED: {}, so do not rely on the result below\n{}", fault,
                             WinnersToml(draft_, search_)),
                 {Identity(), trials_.done(), /*raced=*/false, /*ended=*/true});
    }
    ThrowFailure(run.report.summary);
    if (!fault.empty()) Refuse("{}", fault);
  }

 private:
  // Estimates the time for `arms` arms and the reference on one sample, with its recall tests.
  Duration SampleTime(size_t arms) const {
    return rounds_.TimeFor(static_cast<double>((arms + 1) * folds_.conditions()));
  }

  Duration HeldOutTime(bool ablations) const {
    constexpr double kMargin = 1.2;
    constexpr Duration kRoundOverhead{3};
    return kMargin * static_cast<double>(folds_.CountReported()) *
               SampleTime(CountArmsToReport(search_.leaders().size(), ablations)) +
           kRoundOverhead;
  }

  bool HasTimeForAblations() const { return time_.AllowsHeldOutRun(HeldOutTime(true)); }

  // Returns a hash of everything that decides which experiments the search runs.
  std::string Identity() const {
    const Goal& goal = search_.goal();
    // The model and texts are identified by their contents' hashes, so names and paths are cleared.
    Experiment experiment = WithoutArms({search_.experiment()}).experiment;
    experiment.name = experiment.model.source = experiment.model.revision = experiment.text.source =
        "";
    if (experiment.calibration) experiment.calibration->text.source = "";
    experiment.spans.recall.clear();
    for (size_t i = 0; i < folds_.conditions(); ++i)
      experiment.description += folds_.ConditionName(i);
    experiment.scripts.clear();
    experiment.table_sets.clear();
    experiment.arms = search_.experiment().arms;
    return Sha256(fmt::format("{} {} {} {} {} {} {} {}", Sha256(Encode(experiment)),
                              prepared_.model.value().fingerprint, fmt::join(goal.budgets, ","),
                              pricing_.tokens(), goal.target != nullptr ? goal.target->name : "",
                              CapabilityOf(goal.card), goal.seed, folds_.conditions()))
        .substr(0, 16);
  }

  const TimeLimit& time_;
  const WinnerFile& file_;
  const Draft& draft_;
  RoundRunner& rounds_;
  const Report& prepared_;
  Pricing pricing_;
  Folds folds_;
  Trials trials_;
  Search search_;
  std::string stop_;
};

}  // namespace

void SearchCommand(CommandLine& line) {
  Submission submission(line);
  line.get_option("experiment")->required(false);
  SearchFlags flags(line);
  const Format& format = line.AddFormat();
  line.Parse();
  const TimeLimit time(flags.minutes);
  CheckSearchFlags(flags);
  const WinnerFile file(flags.output, submission.experiment);
  Draft draft = ReadSearchDraft(submission, flags.output);
  PrepareJob job = submission.ReadTexts(draft);
  Experiment& experiment = job.experiment;
  draft.experiment.spans.contexts =
      experiment.spans.contexts = {std::ranges::max(experiment.spans.contexts)};
  DeriveBudgets(experiment.model, flags);

  Coordinator coordinator(line.server());
  coordinator.RenewWorker();
  LiveView view;
  for (const std::string& sentence : flags.derivation) view.Note(sentence);
  RoundRunner rounds(coordinator, submission.queueing, view);
  const InterruptAdvice advice(
      fmt::format("{} holds the best so far; the queued round keeps running, and without --fresh "
                  "the same command resumes the search",
                  flags.output));
  const Report prepared = Prepare(rounds, job, time.End());
  experiment = ResolveLayers(std::move(experiment), prepared.dimensions.caches);
  if (LacksEnds(submission)) {
    SpreadSpans(prepared.dimensions.text_tokens, experiment.spans);
    draft.experiment.spans.ends = experiment.spans.ends;
  }
  CheckFitsCaches(experiment, prepared.dimensions.caches);
  experiment.model.revision = draft.experiment.model.revision =
      prepared.model.value().spec.revision;

  SearchRun run(flags, time, file, draft, job, DepthsToSearch(experiment, submission.overrides),
                rounds, prepared);
  const bool saved = run.Choose(view);
  const std::vector<HeldOut> held_out = run.RunHeldOut(coordinator);
  view.Clear();
  for (const HeldOut& one : held_out) run.Check(one);
  PrintRendered(RenderHeldOut(run.search(), held_out, run.stop(), format));
  if (!saved) {
    Fail(ErrorKind::kCancelled,
         "kept {}, which holds the result of a search that got further; name another file with -o",
         flags.output);
  }
  const auto tell = [&](const std::string& text) {
    IsForPeople(format) ? Print(PrintableLines(text)) : Say(text);
  };
  const Report& report = held_out[0].report;
  tell(fmt::format("Wrote {}. `kvctl report {} -o report.html` plots the held-out run",
                   flags.output, report.summary.id));
  std::ranges::for_each(ExportLines(run.search(), report, line.server()), tell);
}

}  // namespace kvlab
