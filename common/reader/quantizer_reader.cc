#include "common/reader/quantizer_reader.h"

#include <algorithm>

#include "common/base/spelling.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/experiment/quantizer_checks.h"

namespace kvlab {
namespace {

constexpr int64_t kCausalBlock = 128;
constexpr size_t kMostNamed = 1000;

Words GridKeys() {
  return {"grid",           "bits",       "group",  "basis",         "axis", "outliers",
          "boost",          "boost_bits", "ledger", "ledger_groups", "gain", "dictionary_bits",
          "hadamard_width", "sign_seed",  "balance"};
}

Words ScriptKeys() { return {"script", "options", "timeout"}; }

Words QuantizerKeys() {
  Words keys{"like"};
  for (const Words& more : {GridKeys(), ScriptKeys(), Words{"tables", "keep", "rope"}}) {
    keys.insert(keys.end(), more.begin(), more.end());
  }
  return keys;
}

// The nearer of `grid` and `script` drops what was inherited for the other.
void ChooseGridOrScript(Fields& fields) {
  const bool both = fields.Has("grid") && fields.Has("script");
  for (const std::string& key : GridKeys()) fields.DropIfOlder(key, "script");
  for (const std::string& key : ScriptKeys()) fields.DropIfOlder(key, "grid");
  if (both) fields.DropIfOlder("tables", fields.Has("script") ? "script" : "grid");
}

Words KeepKeys() {
  return {"as", "demote", "recent", "sinks", "attended", "ranking", "block", "match_bits"};
}

std::string ReadGrid(const Fields& fields, bool partial) {
  if (partial && !fields.Has("grid")) {
    return std::string(fields.Has("dictionary_bits") ? kDictionaryGrid : Grids().front().name);
  }
  Words grids = NamesOf(Grids());
  grids.emplace(grids.begin(), kNoGrid);
  return grids[fields.Choice("grid", grids)];
}

void ReadGain(const Fields& fields, Codec& codec) {
  if (!fields.IsText("gain")) return fields.Read("gain", codec.gain);
  const std::string word = LowerAscii(fields.Text("gain"));
  if (word != "variance" && word != "search") {
    fields.Blame(fields.Get("gain"),
                 fmt::format("gain is {}; {}, or a number with no quotes", Quoted(word),
                             Alternatives(word, {"variance", "search"})));
  }
  codec.gain_rule = word == "variance" ? GainRule::kVariance : GainRule::kSearch;
}

// False for a missing key and for `word`, which stands for the default. Refuses any other text.
bool HasNumber(const Fields& fields, std::string_view key, std::string_view word,
               std::string_view allowed) {
  if (!fields.IsText(key)) return fields.Has(key);
  if (LowerAscii(fields.Text(key)) != word) fields.Expected(fields.Get(key), allowed);
  return false;
}

void ReadBasis(Fields& fields, Codec& codec) {
  fields.ReadKeyword("basis", codec.basis);
  if (codec.basis != Basis::kHadamard) {
    fields.DropIfOlder("hadamard_width", "basis");
    fields.DropIfOlder("sign_seed", "basis");
  }
  constexpr std::string_view kWidths = R"(a power of two from 2, or "full")";
  if (HasNumber(fields, "hadamard_width", "full", kWidths)) {
    fields.Read("hadamard_width", codec.hadamard_width);
    if (codec.hadamard_width == 0) fields.Expected(fields.Get("hadamard_width"), kWidths);
  }
  if (HasNumber(fields, "sign_seed", "none", R"(a seed from 0, or "none")")) {
    codec.signs = fields.Integer("sign_seed");
  }
}

bool IsBeforeRope(const Fields& fields) {
  return fields.Has("rope") && fields.Choice("rope", {"before", "after"}) == 0;
}

// A `partial` quantizer gets stand-ins for the keys that have no default.
Codec ToGridCodec(Fields& fields, bool partial) {
  Codec codec{.grid = ReadGrid(fields, partial)};
  if (!codec.quantizes()) {
    for (const std::string& key : QuantizerKeys()) fields.DropIfOlder(key, "grid");
  }
  const auto require = [&](std::string_view key, int& value) {
    if (!partial) fields.Get(key);  // Refuses a missing key.
    value = 1;
  };
  const GridInfo grid = codec.quantizes() ? Grids()[GridIndex(codec.grid)] : GridInfo{};
  if (grid.bits > 0) {
    fields.DropIfOlder("bits", "grid");
    codec.bits = grid.bits;
  } else if (codec.quantizes()) {
    require("bits", codec.bits);
  }
  if (grid.group > 0) {
    fields.DropIfOlder("group", "grid");
    codec.group = grid.group;
  }
  if (codec.grid == kDictionaryGrid) {
    require("dictionary_bits", codec.dictionary_bits);
  } else {
    fields.DropIfOlder("dictionary_bits", "grid");
  }
  fields.Read("bits", codec.bits);
  fields.Read("dictionary_bits", codec.dictionary_bits);
  fields.ReadKeyword("axis", codec.axis);
  if (LevelsOf(codec.grid) == Levels::kNormal && codec.axis == Axis::kToken)
    codec.group = kMaxGroup;
  if (codec.axis == Axis::kToken && fields.Has("group") && fields.IsText("group")) {
    fields.Choice("group", {"head"});
    codec.group = kMaxGroup;
  } else {
    fields.Read("group", codec.group);
  }
  ReadBasis(fields, codec);
  fields.Read("outliers", codec.outliers);
  fields.Read("boost", codec.boost);
  if (codec.boost == 0) fields.DropIfOlder("boost_bits", "boost");
  if (codec.boost > 0) codec.boost_bits = std::min(codec.bits, 64) + 1;
  fields.Read("boost_bits", codec.boost_bits);
  fields.ReadKeyword("ledger", codec.ledger);
  if (codec.ledger == KeyGrouping::kNone) fields.DropIfOlder("ledger_groups", "ledger");
  fields.Read("ledger_groups", codec.ledger_groups);
  fields.Read("balance", codec.balance);
  ReadGain(fields, codec);
  return codec;
}

// Has errors about a preset's keys point to the line that names the preset.
void PlaceAt(const TomlValue& name, TomlValue& value) {
  value.line = name.line;
  value.earlier_file = name.earlier_file;
  for (TomlValue& child : value.children) PlaceAt(name, child);
}

}  // namespace

QuantizerReader::QuantizerReader(const Fields& top, KeyLines& lines, AttachmentReader& attachments,
                                 std::vector<const TomlValue*> earlier)
    : top_(top),
      lines_(lines),
      attachments_(attachments),
      named_(top.Find("quantizer")),
      earlier_(std::move(earlier)),
      sweep_(lines.file) {
  if (named_ == nullptr) return;
  constexpr std::string_view kForm = "tables with a name, as in [quantizer.NAME]";
  if (named_->type != TomlValue::Type::kTable) top_.Expected(*named_, kForm);
  if (named_->children.size() > kMostNamed) {
    top_.Blame(*named_, fmt::format("more than {} named quantizers", kMostNamed));
  }
  for (const TomlValue& table : named_->children) {
    if (table.type != TomlValue::Type::kTable) top_.Expected(table, kForm);
  }
}

const TomlValue* QuantizerReader::Definition(const TomlValue& value, Side side) {
  if (value.type == TomlValue::Type::kTable) return &value;
  if (value.type != TomlValue::Type::kText) {
    top_.Expected(value, "a quantizer's name, an inline table or \"none\"");
  }
  if (LowerAscii(value.text) == kNoGrid) return nullptr;
  Words names{std::string(kNoGrid)};
  if (named_ != nullptr) {
    for (const TomlValue& table : named_->children) {
      if (table.key == value.text) return &table;
      names.push_back(table.key);
    }
  }
  for (const TomlValue* table : earlier_) {
    if (table->key == value.text) return table;
    if (std::ranges::count(names, table->key) == 0) names.push_back(table->key);
  }
  for (const Preset& preset : Presets()) {
    if (preset.name == LowerAscii(value.text)) {
      TomlValue& form = presets_.try_emplace({&value, side}, preset.form(side)).first->second;
      PlaceAt(value, form);
      return &form;
    }
    if (std::ranges::count(names, preset.name) == 0) names.push_back(preset.name);
  }
  top_.Blame(value, fmt::format(
                        "{} is {}, which is no quantizer; {}; `kvctl quantizers` lists the presets",
                        value.key, Quoted(value.text), Alternatives(value.text, names)));
}

Fields QuantizerReader::Flatten(const TomlValue& table, const std::string& path, Side side) {
  static const TomlValue kNone{
      .children = {{.type = TomlValue::Type::kText, .key = "grid", .text = std::string(kNoGrid)}}};
  Fields fields(table, path, QuantizerKeys(), lines_);
  fields.SweepWith(sweep_);
  std::set<const TomlValue*> seen{&table};
  for (const TomlValue* child = &table;;) {
    const auto like = std::ranges::find(child->children, "like", &TomlValue::key);
    if (like == child->children.end()) return fields;
    const TomlValue& named = sweep_.Choose(*like, fields.PathOf("like"));
    const TomlValue* parent = Definition(named, side);
    if (parent == nullptr) parent = &kNone;
    if (!seen.insert(parent).second) {
      fields.Blame(*like, fmt::format("like is {}, which leads back to itself in a cycle",
                                      Quoted(named.text)));
    }
    parents_.insert(parent);
    fields.Inherit(*parent);
    child = parent;
  }
}

std::optional<Fields> QuantizerReader::Resolve(const Fields& owner, std::string_view key,
                                               Side side) {
  if (!owner.Has(key)) return std::nullopt;
  const TomlValue* table = Definition(sweep_.Choose(owner.Get(key), owner.PathOf(key)), side);
  if (table == nullptr) return std::nullopt;
  return Flatten(*table, owner.PathOf(key), side);
}

Codec QuantizerReader::ToScriptCodec(const Fields& fields) {
  Codec codec{.grid = std::string(kScriptGrid)};
  if (fields.Has("script")) {
    fields.Forbid(GridKeys(), "beside a script, whose own settings go in `options`");
    codec.script = attachments_.ReadScript(fields);
  }
  codec.options = ReadOptions(fields, sweep_);
  fields.Read("timeout", codec.timeout);
  if (fields.Has("timeout") && codec.timeout <= 0) {
    fields.Expected(fields.Get("timeout"), "a number of seconds above 0");
  }
  return codec;
}

Codec QuantizerReader::ToCodec(Fields& fields, bool partial) {
  ChooseGridOrScript(fields);
  const bool undecided = partial && !fields.Has("grid");
  const bool scripted =
      fields.Has("script") || (undecided && (fields.Has("options") || fields.Has("timeout")));
  if (!scripted) fields.Forbid(ScriptKeys(), "without a script");
  Codec codec = scripted ? ToScriptCodec(fields) : ToGridCodec(fields, partial);
  if (!TakesTables(codec)) {
    if (partial) return codec;
    fields.DropIfInherited("tables");
  }
  if (fields.Has("tables")) codec.tables = attachments_.ReadTables(fields);
  return codec;
}

Quantizer QuantizerReader::ToQuantizer(Fields& fields, Side side, bool partial) {
  Quantizer quantizer{.codec = ToCodec(fields, partial)};
  quantizer.before_rope = IsBeforeRope(fields);
  Keep& keep = quantizer.keep;
  const bool in_blocks = quantizer.codec.axis == Axis::kChannel || quantizer.codec.balance > 0;
  keep.block = quantizer.codec.block();
  if (!fields.Has("keep")) return quantizer;

  const Fields rule = fields.Table("keep", KeepKeys());
  keep.high = ReadCodec(rule, "as", side, quantizer.before_rope);
  rule.ReadKeyword("demote", keep.demote);
  if (rule.Has("match_bits")) {
    rule.Forbid({"recent"}, "beside match_bits, which sets it");
    keep.match_bits = rule.Text("match_bits");
    if (keep.match_bits.empty()) rule.Expected(rule.Get("match_bits"), "an arm's name");
  }
  rule.Read("recent", keep.recent);
  rule.Read("sinks", keep.sinks);
  rule.Read("attended", keep.attended);
  rule.ReadKeyword("ranking", keep.ranking);
  if (!in_blocks && keep.attended > 0 && keep.ranking == Ranking::kCausal) {
    keep.block = kCausalBlock;
  }
  rule.Read("block", keep.block);
  return quantizer;
}

Quantizer QuantizerReader::Read(const Fields& owner, std::string_view key, Side side) {
  std::optional<Fields> fields = Resolve(owner, key, side);
  return fields ? ToQuantizer(*fields, side, /*partial=*/false) : Quantizer{};
}

Codec QuantizerReader::ReadCodec(const Fields& owner, std::string_view key, Side side,
                                 bool before_rope) {
  std::optional<Fields> fields = Resolve(owner, key, side);
  if (!fields) return {};
  Codec codec = ToCodec(*fields, /*partial=*/false);
  // `keep = {}` sheds an inherited rule.
  if (fields->Has("keep") && !fields->Table("keep", KeepKeys()).empty()) {
    owner.Blame(owner.Get(key),
                fmt::format("{} is a quantizer with a keep rule, which has no meaning here", key));
  }
  // A high copy may be `like` its low one. Elsewhere "after" sheds an inherited "before".
  if (before_rope) fields->DropIfInherited("rope");
  if (before_rope ? fields->Has("rope") : IsBeforeRope(*fields)) {
    owner.Blame(owner.Get(key),
                fmt::format("{} is a quantizer that sets rope, which has no meaning here", key));
  }
  return codec;
}

void QuantizerReader::CheckNamed() {
  if (named_ == nullptr) return;
  // The first round only finds out which of them are parents.
  for (const bool check : {false, true}) {
    for (const TomlValue& table : named_->children) {
      size_t combinations = 0;
      do {
        Fields fields = Flatten(table, "quantizer/" + table.key, Side::kValues);
        if (++combinations > kMaxArms) {
          fields.Blame(fmt::format("the lists of quantizer {} make more than {} combinations",
                                   Quoted(table.key), kMaxArms));
        }
        if (!check) continue;
        CheckNamedQuantizer(table.key,
                            ToQuantizer(fields, Side::kValues, parents_.contains(&table)));
      } while (sweep_.Next());
    }
  }
}

Quantizer ReadPreset(const Preset& preset, Side side) {
  const TomlValue& form = preset.form(side);
  const TomlValue arm{.children = {form}};
  KeyLines lines;
  const Fields fields(arm, "", {form.key}, lines);
  Experiment unused;
  AttachmentReader attachments({}, unused);
  return QuantizerReader(fields, lines, attachments, {}).Read(fields, form.key, side);
}

}  // namespace kvlab
