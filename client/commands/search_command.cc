// `kvctl search`: the rounds, the file of the best so far, and the report on held-out samples.
#include "client/commands/command_helpers.h"
#include "client/commands/round_runner.h"
#include "client/commands/search_draft.h"
#include "client/commands/winner_file.h"
#include "client/connection/token_reader.h"
#include "client/output/layer_choices.h"
#include "client/output/phrases.h"
#include "client/search/cards.h"
#include "client/search/findings.h"
#include "common/base/excerpt.h"
#include "common/base/hash.h"
#include "common/experiment/attachments.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/job/scripts.h"
#include "common/wire/encoding.h"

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
  bare.experiment.task = PrepareOnly{};
  Report prepared = rounds.Run("prepare", {bare}, deadline).at(0);
  ThrowFailure(prepared);
  if (!prepared.model)
    Fail(ErrorKind::kUnavailable, "no worker had read the model when the search was ended");
  if (prepared.dimensions.family.empty())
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
  SearchRun(const Options& options, const Hourglass& time, const WinnerFile& file, Draft draft,
            const PrepareJob& job, Coordinator& coordinator, RoundRunner& rounds,
            const Report& prepared)
      : options_(options),
        time_(time),
        file_(file),
        draft_(std::move(draft)),
        experiment_(job.experiment),
        coordinator_(coordinator),
        rounds_(rounds),
        prepared_(prepared),
        pricing_(PricingOf(options.search, prepared.dimensions)),
        goal_(GoalOf(options.search, pricing_)),
        folds_(job, prepared.dimensions, DepthsToSearch(job.experiment, options.overrides),
               goal_.seed),
        trials_(
            folds_, prepared.dimensions.caches,
            [this](const std::string& stage, std::vector<PrepareJob> round) {
              return rounds_.Resume(stage, std::move(round), prepared_,
                                    time_.End(ReportTime(Ablates())));
            },
            options.search.trials),
        search_(experiment_, pricing_, goal_, trials_, folds_) {}

  void Choose(LiveView& view) {
    std::string said;
    const auto save = [&](bool ended) {
      saved_ = file_.Save(File(), {Identity(), trials_.done(), Raced(), ended});
      const std::string standing = StandingOf(search_, folds_);
      rounds_.SetStanding(standing);
      if (std::exchange(said, standing) != standing) view.Note(standing);
    };
    save(/*ended=*/false);
    try {
      search_.Run([&] { save(/*ended=*/false); });
    } catch (const SearchEnds&) {
      view.Note(fmt::format("the search ends after {} trials", trials_.done()));
    }
    save(/*ended=*/true);
  }

  // It takes as many samples as the time allows, and is then never cut off, so that all its rows
  // are of the same samples.
  std::vector<HeldOut> RunHeldOut() {
    const std::vector<Arm> arms = ArmsToReport(search_, Raced() && Ablates());
    size_t samples = folds_.CountReported();
    if (const Deadline end = time_.End()) {
      const Duration each = SampleTime(arms.size());
      const double fit = each > Duration() ? (*end - std::chrono::steady_clock::now()) / each : 0;
      samples = static_cast<size_t>(std::clamp(fit, 1.0, static_cast<double>(samples)));
    }
    std::vector<PrepareJob> round;
    for (size_t i = 0; i < folds_.conditions(); ++i) {
      Experiment& experiment = round.emplace_back(folds_.ToReportOn(samples, i)).experiment;
      experiment.name = NameAfter(experiment.name, i == 0 ? "-best" : "-best-recall");
      experiment.description = fmt::format(
          "A search's best arm, on samples that did not choose it. {}", EndingOf(search_).sentence);
      experiment.file_text = File();
      experiment.arms = arms;
      DropUnusedAttachments(experiment);
    }
    std::vector<HeldOut> runs;
    for (Report& report : rounds_.Run("report", round, /*deadline=*/std::nullopt)) {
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
      const Dimensions& measured = prepared_.dimensions;
      const LayerChoices layers =
          DescribeLayers(leaders[0].best.arm, experiment_, measured.caches,
                         {measured.shortest_context, measured.shortest_length});
      Print(Render(layers.table, format) + '\n');
      for (const std::string& line : layers.legend) tell(line);
      Print("\n");
    }
    Print(Render(HeldOutTable(search_, runs, for_people), format) + (for_people ? "\n" : ""));
    for (const std::string& line : Remarks()) tell(line);
    if (const std::string line = ForecastLine(search_.forecasts()); !line.empty()) tell(line);
    for (const std::string& warning : Warnings(runs)) tell("Warning: " + warning);
    const int64_t id = runs[0].report.summary.id;
    if (saved_)
      return tell(
          fmt::format("Wrote {}. `kvctl report {}` plots the held-out run", options_.target, id));
    Fail(ErrorKind::kCancelled,
         "kept {}, which holds the result of a search that got further; name another file with -o",
         options_.target);
  }

  // Fails unless the held-out run is whole and bears the winners out. A script can do otherwise
  // there than it did while the search chose, and the file then says so.
  void Check(const HeldOut& run) {
    ThrowFailure(run.report);
    const std::vector<Leader>& leaders = search_.leaders();
    for (size_t i = 0; i < leaders.size(); ++i) {
      const ArmSummary& arm = run.report.contexts.at(0).arms.at(i);
      const double bits = arm.bits.value_or(Bits{}).reading;
      if (!arm.looks_ahead && bits <= leaders[i].best.most_measured_bits) continue;
      const std::string fault =
          fmt::format("on the held-out samples {} {}", arm.arm,
                      arm.looks_ahead ? "looks ahead"
                                      : fmt::format("takes {:.4f} bits, over its budget", bits));
      file_.Save(fmt::format("# FAILED: {}, so what follows does not hold\n{}", fault, File()),
                 {Identity(), trials_.done(), /*raced=*/false, /*ended=*/true});
      Refuse("{}", fault);
    }
  }

 private:
  // Of one held-out sample under so many arms and the reference, in every condition.
  Duration SampleTime(size_t arms) const {
    return rounds_.TimeFor(static_cast<double>((arms + 1) * folds_.conditions()));
  }

  Duration ReportTime(bool ablations) const {
    return kReportMargin * static_cast<double>(folds_.CountReported()) *
               SampleTime(CountArmsToReport(goal_.budgets.size(), ablations)) +
           kRoundOverhead;
  }

  bool Ablates() const { return time_.AllowsForReport(ReportTime(true)); }
  bool Raced() const {
    return std::ranges::all_of(search_.leaders(), &Finalist::raced, &Leader::best);
  }

  std::string Identity() const {
    return Sha256(fmt::format("{} {} {} {} {} {} {} {}", Sha256(Encode(experiment_)),
                              prepared_.model.value().fingerprint, fmt::join(goal_.budgets, ","),
                              pricing_.tokens(), goal_.target != nullptr ? goal_.target->name : "",
                              goal_.capability, goal_.seed, folds_.conditions()))
        .substr(0, 16);
  }

  // They hold no time and no id, so the file is the same whenever the search is.
  std::vector<std::string> Remarks() const {
    std::vector<std::string> lines{
        fmt::format("{} by kvctl search with --seed {} --trials {}, on {}",
                    Raced() ? "Found" : "Guessed", goal_.seed, trials_.done(), folds_.Describe()),
        EndingOf(search_).sentence};
    const Target* target = goal_.target;
    for (const Leader& leader : search_.leaders()) {
      const std::string name = WinnerName(search_.leaders(), leader);
      lines.push_back(fmt::format(
          "{} takes at most {:.4f} bits ({:.4g} GiB) at {} tokens, of a budget of {:.4g}", name,
          leader.best.bits, leader.best.bits * pricing_.GibPerBit(), pricing_.tokens(),
          leader.budget));
      if (target == nullptr) continue;
      lines.push_back(fmt::format("Flags of {} for {} on {}: {}", target->name, name,
                                  options_.search.card.value_or(kDefaultCard), leader.best.flags));
    }
    if (!pricing_.Surplus().empty()) lines.push_back(pricing_.Surplus());
    if (target != nullptr && target->decodes_a_layer) {
      lines.push_back(
          fmt::format("Beside the cache, {} needs up to {:.4g} GiB to convert one layer to f16 "
                      "while it attends",
                      target->name, pricing_.LargestLayerGib()));
    }
    return lines;
  }

  std::string File() const { return WinnersToml(draft_, search_.leaders(), Remarks()); }

  std::vector<std::string> Warnings(const std::vector<HeldOut>& runs) const {
    std::vector<std::string> warnings = folds_.warnings();
    const auto add = [&](const std::string& warning) {
      if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
    };
    std::ranges::for_each(trials_.warnings(), add);
    if (const int64_t measured = prepared_.dimensions.longest_length; pricing_.tokens() > measured)
      add(fmt::format("KL is measured on {} tokens, and not on {}", measured, pricing_.tokens()));
    if (!pricing_.covers_samples()) {
      add(
          fmt::format("the table's bits are of the samples, where layers with a window weigh more "
                      "than they do at {} tokens",
                      pricing_.tokens()));
    }
    for (const Leader& leader : search_.leaders()) {
      if (HasGivenTables(leader.best.arm))
        add("a winner has given tables, which may have seen the held-out text");
      if (QuantizesByScript(leader.best.arm))
        add("a winner has a script, whose bits are its own word");
    }
    for (const HeldOut& run : runs) {
      std::ranges::for_each(run.report.warnings, add);
      if (const size_t ran = run.report.experiment.spans.ends.size();
          ran < folds_.CountReported()) {
        add(fmt::format("the time allowed for {} of the {} held-out samples", ran,
                        folds_.CountReported()));
      }
    }
    return warnings;
  }

  const Options& options_;
  const Hourglass& time_;
  const WinnerFile& file_;
  Draft draft_;
  const Experiment& experiment_;
  Coordinator& coordinator_;
  RoundRunner& rounds_;
  const Report& prepared_;
  Pricing pricing_;
  Goal goal_;
  Folds folds_;
  Trials trials_;
  Search search_;
  bool saved_ = false;
};

}  // namespace

ExitCode SearchCommand(const Options& options) {
  const Hourglass time(options.search.minutes);
  CheckSearchFlags(options.search);
  const WinnerFile file(options.target, options.experiment);
  Draft draft = ReadSearchDraft(options);
  PrepareJob job = FreezeWithProgress(draft, options);
  Experiment& experiment = job.experiment;
  draft.experiment.spans.contexts =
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
  if (LacksEnds(options)) {
    SpreadSpans(prepared.dimensions.text_tokens, experiment.spans);
    draft.experiment.spans.ends = experiment.spans.ends;
  }
  CheckFitsCaches(experiment, prepared.dimensions.caches);
  experiment.model.revision = draft.experiment.model.revision =
      prepared.model.value().spec.revision;

  SearchRun run(options, time, file, std::move(draft), job, coordinator, rounds, prepared);
  run.Choose(view);
  const std::vector<HeldOut> held_out = run.RunHeldOut();
  view.Clear();
  for (const HeldOut& one : held_out) run.Check(one);
  run.Present(held_out);
  return ExitCode::kDone;
}

}  // namespace kvlab
