#include "client/commands/search_setup.h"

#include <algorithm>
#include <array>

#include "client/connection/coordinator.h"
#include "common/base/cache_files.h"
#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/experiment/arm_bits.h"
#include "common/experiment/quantizer_checks.h"
#include "common/experiment/sampling_checks.h"

namespace kvlab {
namespace {

constexpr size_t kMostBudgets = 16;
constexpr double kUsualDepth = 0.1;
constexpr double kFarDepth = 0.15;  // A recall test up to this depth counts as near the start.
constexpr int64_t kMostReportedSpans = 4;

Draft DefaultDraft() {
  // The span's end is only a placeholder. It is large so that any --context and --scored fit.
  return ParseExperiment(fmt::format(R"(name = "search"
model.source = "given/by-flag"
text.source = "kvlab:prose"
spans = {{ context = 1024, scored = 256, ends = [{}] }}
)",
                                     kMaxEnd),
                         "the default experiment", std::filesystem::current_path());
}

// Writes a stored experiment's texts, Python scripts and fitted arrays to a folder beside `output`.
// Each file is named by a hash of its contents, so it never replaces a different one.
void WriteFrozenFiles(const std::string& server, const std::string& output, Draft& draft) {
  Experiment& experiment = draft.experiment;
  CheckExperiment(experiment);
  std::filesystem::path folder = std::filesystem::absolute(output).replace_extension();
  folder += "-files";
  const auto named = [&](const std::string& contents) {
    return (folder / Sha256(contents).substr(0, 16)).string();
  };
  const auto save = [](const std::string& file, const std::string& contents) {
    CreateParentFolder(file);
    if (!std::filesystem::exists(file)) ReplaceFile(file, contents);
    if (ReadFile(file) != contents)
      Refuse(
          "{} has been edited since a search wrote it; move it away, or name another file with -o",
          file);
    return file;
  };
  const std::vector<std::string> texts =
      Coordinator(server).lab().GetTexts(std::to_string(experiment.repeats));
  draft.text.locations = {save(named(texts.at(0)) + ".txt", texts.at(0))};
  if (experiment.calibration)
    draft.calibration.locations = {save(named(texts.at(1)) + ".txt", texts.at(1))};
  for (Script& script : experiment.scripts)
    script.name = save(named(script.source) + ".py", script.source);
  for (TableSet& set : experiment.table_sets) {
    set.name = named(set.sha256);
    for (const Table& table : set.tables)
      save(fmt::format("{}/layer{}/{}.npy", set.name, table.layer, table.name), table.npy);
  }
}

}  // namespace

SearchFlags::SearchFlags(CommandLine& line) {
  line.AddList("--bits", bits, "X,",
               "The budget in bits per cached value. Each of several budgets gets its own winner");
  line.AddList("--cache-gib", cache_gib, "X,", "The budget as a size in GiB, which needs --at");
  line.AddList("--card-gib", card_gib, "X,",
               "The budget as a GPU's memory in GiB, in which transformers must run --at tokens");
  line.AddPrefillChunk(prefill_chunk);
  line.Add("--at", at, "TOKENS",
           "The length at which the budget holds (default: the span's length)");
  line.Add("--minutes", minutes, "M", "The time limit (default: go on until nothing improves)");
  line.Add("--trials", trials, "N", "The most jobs that the search may run");
  line.Add("--seed", seed, "N", "The seed of the search's random choices (default: 1)");
  line.add_flag("--no-eviction")->description("Drop no tokens, which is what every search does");
  const std::vector<std::string> engines = NamesOf(Targets());
  const auto choose = [this, engines](const std::string& word) {
    target = &Targets()[ChoiceIndex("--for", word, engines)];
  };
  line.add_option_function<std::string>(
          "--for", choose, "Try only formats that this engine supports, and print its flags")
      ->type_name(CLI::detail::join(engines, "|"));
  line.Add("--card", card, "NAME", "The GPU that the engine of --for will use (default: RTX 3080)");
  line.Add("-o,--output", output, "FILE",
           "Where to write the winner (default: best.toml). Only a search's own file is replaced");
}

void CheckSearchFlags(const SearchFlags& flags) {
  const CheckScope scope;
  const std::array counts{flags.bits.size(), flags.cache_gib.size(), flags.card_gib.size()};
  if (std::ranges::count(counts, size_t{0}) != 2)
    Refuse("give one of --bits, --cache-gib and --card-gib");
  if (flags.bits.empty() && !flags.at)
    Refuse("{} needs --at TOKENS", flags.card_gib.empty() ? "--cache-gib" : "--card-gib");
  if (std::ranges::max(counts) > kMostBudgets)
    Refuse("a search takes at most {} budgets", kMostBudgets);
  if (!flags.card_gib.empty() && flags.target != nullptr)
    Refuse("--card-gib counts the memory of transformers; with --for, give --cache-gib");
  if (flags.card && flags.target == nullptr) Refuse("--card needs --for ENGINE");
  CapabilityOf(flags.card.value_or(kDefaultCard));
  // With --for, a budget may exceed 16 bits per value. An inference engine may store the whole
  // context in a sliding-window layer, and all those bits are divided by only the number of values
  // that the model needs, which are those inside the window.
  const int64_t most_bits = flags.target == nullptr ? kUnquantizedBits : kMaxSpanTokens;
  for (const double bits : flags.bits) scope.InRange("--bits", bits, 0, most_bits);
  for (const double gib : flags.cache_gib) scope.InRange("--cache-gib", gib, 0, 1 << 20);
  for (const double gib : flags.card_gib) scope.InRange("--card-gib", gib, 0, 1 << 20);
  scope.InRange("--prefill-chunk", flags.prefill_chunk, 1, kMaxSpanTokens);
  if (flags.at) scope.InRange("--at", *flags.at, 2, kMaxSpanTokens);
  if (flags.minutes) scope.InRange("--minutes", *flags.minutes, 0.01, 1 << 20);
  if (flags.trials) scope.InRange("--trials", *flags.trials, 0, INT64_MAX);
  scope.InRange("--seed", flags.seed, 0, INT64_MAX);
}

void DeriveBudgets(const ModelSpec& spec, SearchFlags& flags) {
  if (flags.card_gib.empty()) return;
  const int64_t tokens = flags.at.value();
  const RunningModel model = ReadRunningModel(spec, flags.prefill_chunk);
  if (const int64_t positions = model.Positions().tokens; tokens > positions) {
    Refuse(
        "--at {} is past the model's {} positions; give fewer tokens, or stretch the positions "
        "with a flag such as --rope yarn:4",
        tokens, positions);
  }
  RunningMemory rest = model.MemoryFor({}, tokens);
  rest.cache = 0;
  const double rest_gib = rest.total() / kBytesPerGib;
  flags.derivation = model.Assumptions();
  flags.derivation.insert(flags.derivation.begin(),
                          fmt::format("Beside the cache, running {} tokens takes {:.4g} GiB: {}",
                                      tokens, rest_gib, PartsText(rest)));
  const double gib_per_bit = StoredValues(model.caches(), tokens) / 8 / kBytesPerGib;
  if (const double card = std::ranges::min(flags.card_gib), least = kRateStep * gib_per_bit;
      card < rest_gib + least) {
    Refuse(
        "nothing fits a card of {:g} GiB, since even a cache of {} bits would bring the total to "
        "{:.4g} GiB. {}",
        card, kRateStep, rest_gib + least, fmt::join(flags.derivation, ". "));
  }
  for (const double card : flags.card_gib) {
    const double left = flags.cache_gib.emplace_back(card - rest_gib);
    flags.derivation.push_back(
        fmt::format("A card of {:g} GiB leaves {:.4g} GiB for the cache and its tables, or {:.4g} "
                    "bits per value",
                    card, left, left / gib_per_bit));
  }
}

Draft ReadSearchDraft(const Submission& submission, const std::string& output) {
  if (submission.experiment.empty() && !submission.overrides.model)
    Refuse("a search needs --model, or an experiment that names one");
  Draft draft = submission.experiment.empty() ? DefaultDraft() : submission.ReadSource();
  if (draft.experiment.repeats != 0) WriteFrozenFiles(submission.server, output, draft);
  draft = ApplyOverrides(std::move(draft), submission.overrides, std::filesystem::current_path());
  if (LacksEnds(submission)) SpreadSpans(0, draft.experiment.spans);
  return draft;
}

bool LacksEnds(const Submission& submission) {
  const Overrides& flags = submission.overrides;
  return submission.experiment.empty() && !flags.ends && !flags.samples && !flags.smoke;
}

void SpreadSpans(int64_t text_tokens, Spans& spans) {
  const int64_t length = std::ranges::max(spans.contexts) + spans.scored;
  const int64_t room = std::min(text_tokens, kMaxEnd) / length;
  const int64_t count = std::clamp<int64_t>(room * 2 / 5, 1, kMostReportedSpans);
  spans.ends.clear();
  for (int64_t i = 0; i < count; ++i) spans.ends.push_back((i * room / count + 1) * length);
}

Pricing PricingOf(const SearchFlags& flags, const Dimensions& dimensions) {
  return Pricing(dimensions, flags.at, flags.target,
                 flags.bits.empty() ? 0 : std::ranges::min(flags.bits),
                 /*counts_tables=*/flags.bits.empty());
}

Goal GoalOf(const SearchFlags& flags, const Pricing& pricing) {
  Goal goal{flags.bits, flags.target, flags.card.value_or(kDefaultCard),
            static_cast<uint64_t>(flags.seed), flags.derivation};
  const double exact = pricing.PriceOf({}).value();
  for (const double gib : flags.cache_gib)
    goal.budgets.push_back(std::min(gib / pricing.GibPerBit(), exact));
  std::ranges::sort(goal.budgets);
  // A winner's name has its budget to four digits, so merge budgets that would give the same name.
  const auto repeats = std::ranges::unique(goal.budgets, {},
                                           [](double bits) { return fmt::format("{:.4g}", bits); });
  goal.budgets.erase(repeats.begin(), repeats.end());
  return goal;
}

std::vector<double> DepthsToSearch(const Experiment& experiment, const Overrides& overrides) {
  const Spans& spans = experiment.spans;
  std::vector<double> depths = spans.recall;
  const auto is_far = [](double depth) { return depth <= kFarDepth; };
  if (experiment.has_answers() || (depths.empty() && overrides.recall) ||
      std::ranges::any_of(depths, is_far))
    return depths;
  depths.push_back(kUsualDepth);
  if (spans.contexts[0] >= spans.scored) return depths;
  Refuse(
      "to test recall, a search copies the {} scored tokens into the context, which has only {}; "
      "give a longer --context, or --recall none",
      spans.scored, spans.contexts[0]);
}

}  // namespace kvlab
