#include "common/quantizer/settings.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

// Describes a member that may take any value of its type, such as a bool or a string.
template <typename T, typename Owner>
Setting::Member AnyValue(T Owner::*member) {
  return {kOwnerOf<Owner>,
          [=](const Quantizer& q) { return SettingValue(PartOf<Owner>(q).*member); },
          [=](Quantizer& q, const SettingValue& value) { value.get_to(PartOf<Owner>(q).*member); },
          T{}};
}

template <typename T, typename Owner>
Setting::Member Between(T Owner::*member, double least, double most) {
  Setting::Member number = AnyValue(member);
  number.range = {least, most, fmt::format("{} to {}", least, most)};
  return number;
}

// Describes an enum or bool member. `words` are the names of its values, in numerical order.
template <typename T, typename Owner>
Setting::Member OneWordOf(T Owner::*member, const Words& words) {
  Setting::Member choice = AnyValue(member);
  choice.type = nullptr;
  for (size_t i = 0; i < words.size(); ++i) choice.words.push_back({words[i], static_cast<T>(i)});
  return choice;
}

// Describes the setting `bits`. The range here is the widest that any grid allows, and
// CheckQuantizer() refuses a fraction on every grid but "trellis".
Setting::Member BitsMember() {
  const auto load = [](const Quantizer& q) {
    return q.codec.fraction == 0 ? SettingValue(q.codec.bits) : SettingValue(q.codec.rate());
  };
  const auto store = [](Quantizer& q, const SettingValue& value) {
    if (std::abs(value.get<double>()) < INT_MAX) q.codec.set_rate(value.get<double>());
  };
  return {SettingOwner::kCodec,
          load,
          store,
          /*type=*/0.0,
          {kFewestPackedBits, 8, R"(1 to 8, or from 0.25 on grid "trellis")"}};
}

Setting::Member HadamardWidthMember() {
  Setting::Member width = Between(&Codec::hadamard_width, 2, kMaxGroup);
  width.range.text = R"(a power of two from 2, or "full")";
  width.words = {{"full", 0}};
  return width;
}

Setting::Member SignSeedMember() {
  const auto load = [](const Quantizer& q) {
    return q.codec.signs ? SettingValue(*q.codec.signs) : SettingValue();
  };
  const auto store = [](Quantizer& q, const SettingValue& value) {
    q.codec.signs = value.is_null() ? std::nullopt : std::optional(value.get<int64_t>());
  };
  const Setting::Range seeds{0, INFINITY, R"(a seed from 0, or "none")"};
  return {SettingOwner::kCodec, load, store, /*type=*/0, seeds, {{"none", nullptr}}};
}

// `gain` multiplies the decoded values. An experiment file gives either the factor itself, or the
// name of a rule that fits the factor to data.
Setting::Member GainMember() {
  Setting::Member gain = Between(&Codec::gain, 0.01, 100);
  gain.words = {{"variance", "variance"}, {"search", "search"}};
  gain.load = [](const Quantizer& q) -> SettingValue {
    if (q.codec.gain_rule == GainRule::kFixed) return q.codec.gain;
    return q.codec.gain_rule == GainRule::kVariance ? "variance" : "search";
  };
  gain.store = [](Quantizer& q, const SettingValue& value) {
    using enum GainRule;
    q.codec.gain_rule = value.is_number() ? kFixed : value == "variance" ? kVariance : kSearch;
    q.codec.gain = value.is_number() ? value.get<double>() : 1;
  };
  return gain;
}

int64_t ImpliedGroup(const Quantizer& quantizer) {
  const GridInfo grid = GridNamed(quantizer.codec.grid);
  if (grid.group > 0) return grid.group;
  const bool whole_head = grid.levels == Levels::kNormal && quantizer.codec.axis == Axis::kToken;
  return whole_head ? kMaxGroup : Codec{}.group;
}

int64_t ImpliedBlock(const Quantizer& quantizer) {
  constexpr int64_t kCausalRankingBlock = 128;
  if (quantizer.codec.axis == Axis::kChannel || quantizer.codec.balance > 0)
    return quantizer.codec.block();
  const Keep& keep = quantizer.keep;
  return keep.attended > 0 && keep.ranking == Ranking::kCausal ? kCausalRankingBlock : 1;
}

constexpr Setting::Prerequisite kValuesOnly{.complaint = "is for values only",
                                            .side = Side::kValues};
constexpr Setting::Prerequisite kTrellisOnly{
    "needs grid \"trellis\"", [](const Quantizer& q) { return q.codec.packed(); }, "grid"};
constexpr Setting::Prerequisite kHadamardOnly{
    "needs basis \"hadamard\"",
    [](const Quantizer& q) { return q.codec.basis == Basis::kHadamard; }, "basis"};

}  // namespace

// Settings are read in this order, so a setting's condition or default may use only earlier rows.
// Do not reorder the rows, because generated arm names, like "v-bits2-group32", follow their order.
const std::vector<Setting>& Settings() {
  static const std::vector<Setting> settings{
      {"bits",
       BitsMember(),
       {},
       [](const Quantizer& q) -> int64_t { return GridNamed(q.codec.grid).bits; }},
      {"dictionary_bits",
       Between(&Codec::dictionary_bits, 1, 12),
       {"needs grid \"dictionary\"", [](auto& q) { return q.codec.grid == kDictionaryGrid; },
        "grid"}},
      {"axis", OneWordOf(&Codec::axis, {"token", "channel"})},
      {"group", Between(&Codec::group, 1, kMaxGroup), {}, ImpliedGroup},
      {"basis", OneWordOf(&Codec::basis, {"none", "hadamard", "output", "fitted", "oscar"})},
      {"hadamard_width", HadamardWidthMember(), kHadamardOnly},
      {"sign_seed", SignSeedMember(), kHadamardOnly},
      {"outliers", Between(&Codec::outliers, 0, kMaxGroup - 1)},
      {"boost", Between(&Codec::boost, 0, 1)},
      {"boost_bits",
       Between(&Codec::boost_bits, 1, 8),
       {"needs a boost", [](auto& q) { return q.codec.boost > 0; }, "boost"},
       [](const Quantizer& q) -> int64_t { return std::clamp(q.codec.bits, 1, 64) + 1; }},
      {"ledger", OneWordOf(&Codec::ledger, Keywords(KeyGrouping{})), kValuesOnly},
      {"ledger_groups",
       Between(&Codec::ledger_groups, 1, kMaxKeyGroups),
       {"needs a ledger", [](auto& q) { return q.codec.ledger != KeyGrouping::kNone; }, "ledger"}},
      {"balance", Between(&Codec::balance, 0, kMaxGroup)},
      {"gain", GainMember()},
      {"states", Between(&Codec::states, 1, 8), kTrellisOnly},
      {"means", Between(&Codec::means, 0, 32), kTrellisOnly},
      {"widths", OneWordOf(&Codec::equal_widths, {"fitted", "equal"}), kTrellisOnly},
      {"token_signs", AnyValue(&Codec::token_signs), kTrellisOnly},
      {"longest", Between(&Codec::longest, 0, kMaxSpanTokens), kTrellisOnly},
      {"order",
       OneWordOf(&Codec::in_pairs, {"halves", "pairs"}),
       {.complaint = "is for keys with no fitted basis, on a grid other than \"trellis\"",
        .holds =
            [](const Quantizer& q) {
              return !q.codec.packed() &&
                     (q.codec.basis == Basis::kNone || q.codec.basis == Basis::kHadamard);
            },
        .side = Side::kKeys}},

      {"rope",
       OneWordOf(&Quantizer::before_rope, {"after", "before"}),
       {.complaint = "\"before\" is for keys only", .side = Side::kKeys}},

      {"demote", OneWordOf(&Keep::demote, {"original", "stored"})},
      {"match_bits", AnyValue(&Keep::match_bits)},
      {"recent",
       Between(&Keep::recent, 0, kMaxSpanTokens),
       {"has no meaning beside match_bits, which sets it",
        [](auto& q) { return q.keep.match_bits.empty(); }}},
      {"sinks", Between(&Keep::sinks, 0, kMaxSpanTokens)},
      {"attended", Between(&Keep::attended, 0, 1), kValuesOnly},
      {"ranking",
       OneWordOf(&Keep::ranking, {"causal", "whole_run", "scored"}),
       {"needs a share of `attended` tokens", [](auto& q) { return q.keep.attended > 0; }}},
      {"block", Between(&Keep::block, 1, kMaxSpanTokens), {}, ImpliedBlock},
  };
  return settings;
}

const Setting* FindSetting(const std::string& name) {
  const auto found = std::ranges::find(Settings(), name, &Setting::name);
  return found == Settings().end() ? nullptr : &*found;
}

SettingValue Setting::Get(const Quantizer& quantizer) const {
  const SettingValue stored = member.load(quantizer);
  const auto word = std::ranges::find(member.words, stored, &Word::stored);
  return word == member.words.end() ? stored : SettingValue(word->name);
}

bool Setting::Set(Quantizer& quantizer, const SettingValue& value) const {
  const auto word =
      std::ranges::find_if(member.words, [&](const Word& w) { return value == w.name; });
  if (word != member.words.end()) {
    member.store(quantizer, word->stored);
  } else if (value.is_number_integer() ? member.type.is_number()
                                       : !value.is_null() && value.type() == member.type.type()) {
    member.store(quantizer, value);
  }
  return Get(quantizer) == value;
}

bool Setting::InRange(const SettingValue& value) const {
  return !value.is_number() || (value >= member.range.least && value <= member.range.most);
}

const char* Setting::WhyIdle(const Quantizer& quantizer, std::optional<Side> side) const {
  if (!quantizer.codec.quantizes()) return "has no meaning on grid \"none\"";
  if (member.owner == SettingOwner::kCodec && quantizer.codec.scripted())
    return "has no meaning beside a script";
  if (needs.side && side && needs.side != side) return needs.complaint;
  return needs.holds == nullptr || needs.holds(quantizer) ? nullptr : needs.complaint;
}

std::string EncodeSettings(const Quantizer& quantizer, const Quantizer& base) {
  if (quantizer == base) return "";
  SettingValue changed = SettingValue::object();
  for (const Setting& setting : Settings()) {
    if (setting.Get(quantizer) != setting.Get(base)) changed[setting.name] = setting.Get(quantizer);
  }
  return changed.dump();
}

void DecodeSettings(const std::string& encoded, SettingOwner owner, Quantizer& base) {
  if (encoded.empty()) return;
  const auto changed = nlohmann::json::parse(encoded, nullptr, /*allow_exceptions=*/false);
  if (!changed.is_object()) Refuse("a quantizer's more_settings is not a JSON object");
  for (const auto& item : changed.items()) {
    const Setting* setting = FindSetting(item.key());
    if (setting == nullptr || setting->member.owner != owner || item.value().is_structured() ||
        !setting->Set(base, SettingValue(item.value()))) {
      Refuse("this version of kvlab does not know the setting {} or its value", Quoted(item.key()));
    }
  }
}

}  // namespace kvlab
