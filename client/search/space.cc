#include "client/search/space.h"

#include <algorithm>
#include <cmath>

#include "common/experiment/attachments.h"
#include "common/experiment/checks.h"
#include "common/experiment/latent_checks.h"
#include "common/experiment/layers.h"
#include "common/experiment/quantizer_checks.h"
#include "common/job/scripts.h"
#include "common/reader/built_in.h"
#include "common/reader/quantizer_reader.h"

namespace kvlab {
namespace {

constexpr int kUsualBlock = 128;
constexpr int64_t kMostSinks = 8;

Codec Rotated(const char* grid, int bits) {
  return {.grid = grid, .bits = bits, .group = kMaxGroup, .basis = Basis::kHadamard, .signs = 1};
}

Codec Transform(int bits) {
  return {.grid = std::string(kTrellisGrid), .bits = bits, .basis = Basis::kFitted};
}

using QuantizerEdit = void (*)(Quantizer&);
constexpr QuantizerEdit kQuantizerEdits[] = {
    [](Quantizer& x) { x.keep.recent = std::max<int64_t>(2 * x.keep.recent, 8); },
    [](Quantizer& x) { x.keep.recent /= x.keep.recent < 16 ? 1 : 2; },
    [](Quantizer& x) { x.keep.sinks = x.keep.sinks == 1 ? 4 : 1; },
    [](Quantizer& x) { ++x.keep.high.bits; },
    [](Quantizer& x) { --x.keep.high.bits; },
    // The next two edits give no new "trellis" quantizer, because Offer() chooses the bits per
    // value of those itself.
    [](Quantizer& x) { ++x.codec.bits; },
    [](Quantizer& x) { --x.codec.bits; },
};

std::vector<Choice> ChoicesOf(const Arm& arm) {
  std::vector<Choice> choices;
  for (const Part side : kParts) {
    for (const Quantizer* quantizer : QuantizersOf(arm, SideOf(side))) {
      if (quantizer->codec.quantizes()) choices.push_back({side, *quantizer});
    }
  }
  return choices;
}

}  // namespace

Space::Space(const Experiment& experiment, const Pricing& pricing, std::vector<double> budgets)
    : experiment_(experiment),
      caches_(pricing.caches()),
      budgets_(std::move(budgets)),
      counts_tables_(pricing.counts_tables()),
      fits_for_at_(pricing.at_given() && pricing.tokens() > pricing.dimensions().shortest_length),
      longest_(std::max(pricing.tokens(), pricing.dimensions().longest_length)),
      at_is_short_(pricing.tokens() < pricing.dimensions().shortest_length),
      longest_window_(pricing.dimensions().shortest_context / 4),
      // Tokens leave the window a block at a time. The scored tokens must cover a whole block, so
      // that the window is measured at every size that it passes through.
      longest_block_(std::min(longest_window_,
                              experiment.has_answers() ? kUsualBlock : experiment.spans.scored)) {}

void Space::MakeReal(Quantizer& quantizer) const {
  if (quantizer.keep.high.quantizes()) quantizer.keep.demote = Demote::kStored;
  for (Codec* codec : {&quantizer.codec, &quantizer.keep.high}) {
    if (codec->packed() && (fits_for_at_ || codec->longest > 0))
      codec->longest = std::max(codec->longest, longest_);
  }
}

bool Space::Suits(const Quantizer& quantizer, Side side) const {
  const auto& [codec, keep, before_rope] = quantizer;
  const std::optional<Calibration>& calibration = experiment_.calibration;
  // A Python quantizer's size is known only from the bits that it reports for the samples. So
  // refuse it if it has fitted tables that count against the budget. Also refuse it if it keeps
  // some tokens at high precision and the budget is for a cache shorter than the samples.
  for (const Codec* one : {&codec, &keep.high}) {
    const bool has_tables = !one->tables.empty() || FitsByScript(*one, experiment_);
    if (one->scripted() && ((counts_tables_ && has_tables) || (at_is_short_ && keep.active())))
      return false;
  }
  try {
    CheckQuantizer({}, quantizer, side, calibration && calibration->tokens >= codec.block());
    for (const CacheShape& cache : caches_) CheckQuantizerFitsHead({}, quantizer, cache.dim(side));
    if (IsLatent(caches_)) CheckQuantizerFitsLatent({}, quantizer);
  } catch (const ExperimentFault&) {
    return false;
  }
  return keep.ranking == Ranking::kCausal && keep.match_bits.empty() &&
         codec.ledger == KeyGrouping::kNone && keep.high.ledger == KeyGrouping::kNone;
}

bool Space::Holds(const Choice& choice) const {
  const Keep& keep = choice.quantizer.keep;
  return Suits(choice.quantizer, SideOf(choice.part)) &&
         keep.recent + keep.block - 1 <= longest_window_ && keep.sinks <= kMostSinks &&
         keep.block <= std::max<int64_t>(longest_block_, 1);
}

bool Space::Holds(const Arm& arm) const {
  return std::ranges::all_of(ChoicesOf(arm), [&](const Choice& choice) { return Holds(choice); });
}

std::vector<double> Space::RatesOf(const Choice& format) const {
  const Codec& high = format.quantizer.keep.high;
  std::vector<double> rates;
  for (int step = 1; step * kRateStep <= (high.bits > 0 ? high.rate() : 8); ++step) {
    if (Holds(format.At(step * kRateStep))) rates.push_back(step * kRateStep);
  }
  return rates;
}

void Space::Offer(Choice choice, std::vector<Choice>& choices) const {
  MakeReal(choice.quantizer);
  const auto add = [&](const Choice& one) {
    if (Holds(one) && std::ranges::count(choices, one) == 0) choices.push_back(one);
  };
  if (!choice.quantizer.codec.packed()) return add(choice);
  // The best bits per value for a layer can be a bit or two from the budget, so try a wide range.
  constexpr double kSurveyStep = 1.25;
  const std::vector<double> rates = RatesOf(choice);
  const double first = std::round(4 * std::ranges::min(budgets_)) / 4 - kSurveyStep;
  const double last = std::ranges::max(budgets_) + 1.5 * kSurveyStep;
  for (int i = 0; !rates.empty() && first + i * kSurveyStep < std::min(last, first + 10); ++i)
    add(choice.At(std::clamp(first + i * kSurveyStep, rates.front(), rates.back())));
}

std::vector<Choice> Space::Seeds() const {
  std::vector<Choice> seeds;
  const int64_t recent =
      std::min<int64_t>(std::clamp<int64_t>(longest_window_ / 8, 8, 32), longest_window_);
  // Whether an experiment can hold the fitted matrices of `sets` different Transform() quantizers.
  const auto has_room_for = [&](int sets) {
    return sets * TableBytes({"", {Transform(1)}, {Transform(1)}}, caches_) < kMostFittedMib << 20;
  };
  for (const Part part : kParts) {
    for (const double budget : budgets_) {
      const int high_bits = budget <= 2.5 ? 6 : 8;
      const Codec high = budget > 4.5      ? Codec{}
                         : has_room_for(2) ? Transform(high_bits)
                                           : Rotated("signed", 8);
      if (has_room_for(1))
        Offer({part, {Transform(1), {.high = high, .recent = recent, .sinks = 1}}}, seeds);
      // If fitted matrices count against the budget or are too large, add quantizers that need
      // none.
      for (int step = -1; (counts_tables_ || !has_room_for(1)) && step <= (counts_tables_ ? 0 : 1);
           ++step) {
        const int bits = std::clamp(static_cast<int>(budget) + step, 1, 8);
        Offer({part,
               {Rotated("lloyd_max", bits),
                {.high = Rotated("signed", 8), .recent = recent, .sinks = 1}}},
              seeds);
      }
    }
    Offer({part, {Rotated("lloyd_max", 1)}}, seeds);  // The fallback for tiny budgets.
  }
  for (const Arm& arm : experiment_.arms) {
    for (const Choice& choice : ChoicesOf(arm)) Offer(choice, seeds);
  }
  return seeds;
}

std::vector<Choice> Space::Neighbours(const Choice& choice) const {
  std::vector<Choice> neighbours;
  if (HasGivenTables(choice.AsArm())) return neighbours;  // Saved arrays fix the settings.
  for (const QuantizerEdit edit : kQuantizerEdits) {
    Choice edited = choice;
    edit(edited.quantizer);
    Offer(edited, neighbours);
  }
  return neighbours;
}

std::optional<Arm> Space::Realizable(Arm arm) const {
  arm.reported_kl.clear();
  bool suits = !Evicts(arm);
  EditQuantizers(arm, [&](Quantizer& quantizer, Side side) {
    MakeReal(quantizer);
    suits = suits && Suits(quantizer, side);
  });
  return suits ? std::optional(arm) : std::nullopt;
}

void EditQuantizers(Arm& arm, const std::function<void(Quantizer&, Side)>& edit) {
  edit(arm.keys, Side::kKeys);
  edit(arm.values, Side::kValues);
  for (LayerRule& rule : arm.layers) {
    if (rule.keys) edit(*rule.keys, Side::kKeys);
    if (rule.values) edit(*rule.values, Side::kValues);
  }
}

Arm Plain4() {
  const Quantizer plain{{.grid = "signed", .bits = 4}};
  return {"plain4", plain, plain};
}

std::vector<Arm> PresetArms() {
  std::vector<Arm> arms;
  for (const Preset& preset : Presets())
    arms.push_back(
        {preset.name, ReadPreset(preset, Side::kKeys), ReadPreset(preset, Side::kValues)});
  return arms;
}

std::optional<Arm> LlamaCppQ4(const CacheShapes& caches) {
  const auto odd = [](const CacheShape& cache) {
    return cache.latent || cache.key_dim % 32 != 0 || cache.value_dim % 64 != 0;
  };
  if (std::ranges::any_of(caches, odd)) return std::nullopt;
  const std::vector<Arm> presets = PresetArms();
  return *std::ranges::find(presets, "llama.cpp-q4_0", &Arm::name);
}

}  // namespace kvlab
