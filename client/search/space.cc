#include "client/search/space.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/experiment/quantizer_checks.h"
#include "common/reader/built_in.h"
#include "common/reader/quantizer_reader.h"

namespace kvlab {
namespace {

constexpr int kUsualBlock = 128;
constexpr int64_t kMostSinks = 8;

Codec Rotated(const char* grid, int bits) {
  return {.grid = grid, .bits = bits, .group = kMaxGroup, .basis = Basis::kHadamard, .signs = 1};
}

Codec ByChannel(const char* grid, int bits, int tokens) {
  return {.grid = grid, .bits = bits, .group = tokens, .axis = Axis::kChannel};
}

// After one setting has been changed, updates the settings that depend on it.
Quantizer Normalized(Quantizer quantizer) {
  Codec& codec = quantizer.codec;
  Keep& keep = quantizer.keep;
  if (codec.basis != Basis::kHadamard) {
    codec.signs.reset();
    codec.hadamard_width = 0;
  }
  if (codec.balance > 0 && codec.axis == Axis::kChannel) codec.balance = codec.group;
  codec.boost_bits = codec.boost > 0 ? codec.bits + 1 : 0;
  if (!codec.scripted()) keep.block = std::max(codec.block(), keep.attended > 0 ? kUsualBlock : 1);
  if (!keep.active()) keep = {};
  keep.demote = keep.high.quantizes() ? Demote::kStored : Demote::kOriginal;
  return quantizer;
}

template <typename T>
void Toggle(T& value, T one, T other) {
  value = value == one ? other : one;
}

using QuantizerEdit = void (*)(Quantizer&);
constexpr QuantizerEdit kQuantizerEdits[] = {
    [](Quantizer& x) { ++x.codec.bits; },
    [](Quantizer& x) { --x.codec.bits; },
    [](Quantizer& x) { x.codec.grid = "signed"; },
    [](Quantizer& x) { x.codec.grid = "zero_point"; },
    [](Quantizer& x) { x.codec.grid = "lloyd_max"; },
    [](Quantizer& x) { x.codec.grid = "kmeans"; },
    [](Quantizer& x) { x.codec.group = x.codec.group == kMaxGroup ? 32 : x.codec.group / 2; },
    [](Quantizer& x) { x.codec.group *= 2; },
    [](Quantizer& x) {
      Toggle(x.codec.axis, Axis::kToken, Axis::kChannel);
      x.codec.group = x.codec.axis == Axis::kToken ? kMaxGroup : kUsualBlock / 2;
    },
    [](Quantizer& x) { Toggle(x.codec.basis, Basis::kHadamard, Basis::kNone); },
    [](Quantizer& x) { Toggle(x.codec.basis, Basis::kOutput, Basis::kHadamard); },
    [](Quantizer& x) { x.codec.signs = x.codec.signs.value_or(0) + 1; },
    [](Quantizer& x) { x.before_rope = !x.before_rope; },
    [](Quantizer& x) { ++x.codec.outliers; },
    [](Quantizer& x) { --x.codec.outliers; },
    [](Quantizer& x) { Toggle(x.codec.balance, 0, kUsualBlock / 2); },
    [](Quantizer& x) { x.codec.boost += 0.25; },
    [](Quantizer& x) { x.codec.gain = std::round(100 * x.codec.gain + 4) / 100; },
    [](Quantizer& x) { x.codec.gain = std::round(100 * x.codec.gain - 4) / 100; },
    [](Quantizer& x) { x.keep.recent = std::max<int64_t>(2 * x.keep.recent, 8); },
    [](Quantizer& x) { x.keep.recent *= 4; },
    [](Quantizer& x) { x.keep.recent /= 2; },
    [](Quantizer& x) { x.keep.recent /= 4; },
    [](Quantizer& x) { Toggle<int64_t>(x.keep.sinks, 1, 4); },
    [](Quantizer& x) { Toggle(x.keep.attended, 0.0, 0.0625); },
    [](Quantizer& x) { ++x.keep.high.bits; },
    [](Quantizer& x) { --x.keep.high.bits; },
    [](Quantizer& x) { x.keep.high.bits -= 2; },
    [](Quantizer& x) { x.keep.high = Rotated("signed", 8); },
};

void DemoteFromStored(Quantizer& quantizer) {
  if (quantizer.keep.high.quantizes()) quantizer.keep.demote = Demote::kStored;
}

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

Space::Space(const Experiment& experiment, CacheShapes caches, int64_t context)
    : experiment_(experiment),
      caches_(std::move(caches)),
      longest_window_(context / 4),
      // Tokens are quantized in blocks. A block must be no longer than the scored tokens, so that
      // KL is measured at every stage of a block's filling up.
      longest_block_(std::min(longest_window_,
                              experiment.has_answers() ? kUsualBlock : experiment.spans.scored)) {}

bool Space::Suits(const Quantizer& quantizer, Side side) const {
  const auto& [codec, keep, before_rope] = quantizer;
  const std::optional<Calibration>& calibration = experiment_.calibration;
  try {
    CheckQuantizer({}, quantizer, side, calibration && calibration->tokens >= codec.block());
    for (const CacheShape& cache : caches_) CheckQuantizerFitsHead({}, quantizer, cache.dim(side));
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

std::vector<Choice> Space::Seeds(const std::vector<double>& budgets) const {
  std::vector<Choice> seeds;
  const auto add = [&](const Choice& choice) {
    if (Holds(choice) && std::ranges::count(seeds, choice) == 0) seeds.push_back(choice);
  };
  const auto add_kept = [&](Part part, const Codec& codec, int64_t recent, bool before_rope) {
    Keep keep{Rotated("signed", std::min(8, codec.bits + (part == kKeysPart ? 5 : 3)))};
    keep.recent = std::min(recent, longest_window_ / 2);
    keep.sinks = 1;
    add({part, Normalized({codec, keep, before_rope})});
  };
  std::set<int> widths;
  for (const double budget : budgets) {
    for (int step = -1; step <= 2; ++step)
      widths.insert(std::clamp(static_cast<int>(budget) + step, 1, 8));
  }
  const auto block = static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(longest_block_, 1, kUsualBlock)));
  for (const int bits : widths) {
    Codec balanced = ByChannel("zero_point", bits, block);
    balanced.balance = block;
    for (const Codec& codec :
         {ByChannel("zero_point", bits, block), balanced, ByChannel("kmeans", bits, block)}) {
      add_kept(kKeysPart, codec, 0, /*before_rope=*/true);
    }
    add_kept(kValuesPart, ByChannel("zero_point", bits, block), 0, false);
    for (const Part side : kParts) add_kept(side, Rotated("lloyd_max", bits), 16, false);
  }
  for (const Part side : kParts) {
    for (const int bits : {1, 2}) add_kept(side, Rotated("lloyd_max", bits), 96, false);
    for (const int bits : {1, 8}) add({side, {Rotated(bits == 1 ? "lloyd_max" : "signed", bits)}});
  }

  for (const Arm& arm : experiment_.arms) {
    for (Choice& choice : ChoicesOf(arm)) {
      DemoteFromStored(choice.quantizer);
      add(choice);
    }
  }
  return seeds;
}

int Space::CountEdits() { return static_cast<int>(std::size(kQuantizerEdits)); }

std::optional<Choice> Space::Edited(Choice choice, int edit) const {
  if (HasGivenTables(choice.AsArm())) return std::nullopt;  // Supplied tables cannot be refitted.
  Codec& codec = choice.quantizer.codec;
  kQuantizerEdits[edit](choice.quantizer);
  const auto spans_head = [&](const CacheShape& cache) {
    return codec.group >= cache.dim(SideOf(choice.part));
  };
  if (!codec.scripted() && codec.axis == Axis::kToken && std::ranges::all_of(caches_, spans_head))
    codec.group = kMaxGroup;
  choice.quantizer = Normalized(choice.quantizer);
  return Holds(choice) ? std::optional(choice) : std::nullopt;
}

std::optional<Arm> Space::Realizable(Arm arm) const {
  arm.reported_kl.clear();
  bool suits = !Evicts(arm);
  EditQuantizers(arm, [&](Quantizer& quantizer, Side side) {
    DemoteFromStored(quantizer);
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

}  // namespace kvlab
