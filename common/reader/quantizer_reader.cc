#include "common/reader/quantizer_reader.h"

#include <algorithm>
#include <cmath>

#include "common/base/spelling.h"
#include "common/experiment/checks.h"
#include "common/experiment/layers.h"
#include "common/experiment/quantizer_checks.h"
#include "common/quantizer/settings.h"

namespace kvlab {
namespace {

constexpr size_t kMostNamed = 1000;

Words WithSettings(SettingOwner owner, Words keys) {
  for (const Setting& setting : Settings()) {
    if (setting.member.owner == owner) keys.push_back(setting.name);
  }
  return keys;
}

Words GridKeys() { return WithSettings(SettingOwner::kCodec, {"grid"}); }
Words ScriptKeys() { return {"script", "options", "timeout"}; }
Words KeepKeys() { return WithSettings(SettingOwner::kKeep, {"as"}); }

Words QuantizerKeys() {
  const Words own{"like", "grid", "script", "options", "timeout", "tables", "keep"};
  return WithSettings(SettingOwner::kQuantizer, WithSettings(SettingOwner::kCodec, own));
}

// A quantizer that sets `script` drops the grid settings that it inherited, and vice versa.
void ChooseGridOrScript(Fields& fields) {
  const bool both = fields.Has("grid") && fields.Has("script");
  for (const std::string& key : GridKeys()) fields.DropIfOlder(key, "script");
  for (const std::string& key : ScriptKeys()) fields.DropIfOlder(key, "grid");
  if (both) fields.DropIfOlder("tables", fields.Has("script") ? "script" : "grid");
}

SettingValue ReadSettingValue(const Fields& fields, const Setting& setting, Axis axis) {
  const std::string& key = setting.name;
  const SettingValue& type = setting.member.type;
  const Words words = NamesOf(setting.member.words);
  if (key == "group" && axis == Axis::kToken && fields.IsText(key)) {
    fields.Choice(key, {"head"});
    return kMaxGroup;
  }
  if (type.is_null()) return words[fields.Choice(key, words)];
  if (fields.IsText(key) && words.size() == 1) return LowerAscii(fields.Text(key));
  if (fields.IsText(key) && !words.empty())
    return words[fields.Choice(key, words, ", or a number with no quotes")];
  if (type.is_number_float()) return fields.Number(key);
  if (type.is_number()) return fields.Integer(key);
  return type.is_boolean() ? SettingValue(fields.Value<bool>(key)) : SettingValue(fields.Text(key));
}

// Reads the settings that are members of one struct, which `owner` selects: `quantizer.codec`,
// `quantizer.keep` or `quantizer` itself. `partial` means that other quantizers inherit from this
// one, so it may omit a required setting, which then gets its smallest allowed value.
void ReadSettings(Fields& fields, SettingOwner owner, bool partial, Quantizer& quantizer) {
  for (const Setting& setting : Settings()) {
    if (setting.member.owner != owner) continue;
    const bool applies = setting.WhyIdle(quantizer) == nullptr;
    if (!applies) fields.DropIfOlder(setting.name, setting.needs.key);
    if (applies && setting.implied != nullptr) setting.Set(quantizer, setting.implied(quantizer));
    const bool required =
        applies && setting.IsDefault(quantizer) && !setting.InRange(setting.Get(quantizer));
    if (fields.Has(setting.name) || (required && !partial)) {
      if (setting.Set(quantizer, ReadSettingValue(fields, setting, quantizer.codec.axis))) continue;
      fields.Expected(fields.Get(setting.name), setting.member.range.text);
    }
    if (required) setting.Set(quantizer, std::llround(std::ceil(setting.member.range.least)));
  }
}

Codec ToGridCodec(Fields& fields, bool partial) {
  Quantizer quantizer;
  if (partial && !fields.Has("grid")) {
    quantizer.codec.grid = fields.Has("dictionary_bits") ? kDictionaryGrid : Grids().front().name;
  } else {
    quantizer.codec.grid = GridNames()[fields.Choice("grid", GridNames())];
  }
  if (!quantizer.codec.quantizes()) {
    for (const std::string& key : QuantizerKeys()) fields.DropIfOlder(key, "grid");
  }
  const GridInfo grid = GridNamed(quantizer.codec.grid);
  if (grid.bits > 0) fields.DropIfOlder("bits", "grid");
  if (grid.group > 0) fields.DropIfOlder("group", "grid");
  ReadSettings(fields, SettingOwner::kCodec, partial, quantizer);
  return quantizer.codec;
}

// Makes errors about a preset's keys point to the line that names the preset.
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
      defined_(std::move(earlier)),
      sweep_(lines.file) {
  if (named_ == nullptr) return;
  constexpr std::string_view kForm = "tables with a name, as in [quantizer.NAME]";
  if (named_->type != TomlValue::Type::kTable) top_.Expected(*named_, kForm);
  if (named_->children.size() > kMostNamed) {
    top_.Blame(*named_, fmt::format("more than {} named quantizers", kMostNamed));
  }
  auto place = defined_.begin();
  for (const TomlValue& table : named_->children) {
    if (table.type != TomlValue::Type::kTable) top_.Expected(table, kForm);
    place = defined_.insert(place, &table) + 1;
  }
}

const TomlValue* QuantizerReader::Definition(const TomlValue& value, Side side) {
  static const TomlValue kNone{
      .children = {{.type = TomlValue::Type::kText, .key = "grid", .text = std::string(kNoGrid)}}};
  if (value.type == TomlValue::Type::kTable) return &value;
  if (value.type != TomlValue::Type::kText) {
    top_.Expected(value, "a quantizer's name, an inline table or \"none\"");
  }
  if (LowerAscii(value.text) == kNoGrid) return &kNone;
  Words names{std::string(kNoGrid)};
  for (const TomlValue* table : defined_) {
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
  Fields fields(table, path, QuantizerKeys(), lines_);
  fields.SweepWith(sweep_);
  std::set<const TomlValue*> seen{&table};
  for (const TomlValue* child = &table;;) {
    const TomlValue* like = child->Child("like");
    if (like == nullptr) return fields;
    const TomlValue& named = sweep_.Choose(*like, fields.PathOf("like"));
    const TomlValue* parent = Definition(named, side);
    if (!seen.insert(parent).second) {
      fields.Blame(*like, fmt::format("like is {}, which leads back to itself in a cycle",
                                      Quoted(named.text)));
    }
    parents_.insert(parent);
    fields.Inherit(*parent);
    child = parent;
  }
}

Fields QuantizerReader::Resolve(const Fields& owner, std::string_view key, Side side) {
  const std::string path = owner.PathOf(key);
  return Flatten(*Definition(sweep_.Choose(owner.Get(key), path), side), path, side);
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
  ReadSettings(fields, SettingOwner::kQuantizer, partial, quantizer);
  if (!fields.Has("keep")) {
    quantizer.keep.block = quantizer.codec.block();
    return quantizer;
  }
  Fields rule = fields.Table("keep", KeepKeys());
  quantizer.keep.high = ReadCodec(rule, "as", side, quantizer);
  ReadSettings(rule, SettingOwner::kKeep, partial, quantizer);
  if (rule.Has("match_bits")) {
    rule.Forbid({"recent"}, "beside match_bits, which sets it");
    if (rule.Text("match_bits").empty()) rule.Expected(rule.Get("match_bits"), "an arm's name");
  }
  return quantizer;
}

Quantizer QuantizerReader::Read(const Fields& owner, std::string_view key, Side side) {
  Fields fields = Resolve(owner, key, side);
  return ToQuantizer(fields, side, /*partial=*/false);
}

Codec QuantizerReader::ReadCodec(const Fields& owner, std::string_view key, Side side,
                                 const Quantizer& outer) {
  if (!owner.Has(key)) return {};
  Fields fields = Resolve(owner, key, side);
  Codec codec = ToCodec(fields, /*partial=*/false);
  // An empty `keep = {}` is allowed, because that is how a file removes an inherited `keep`.
  if (fields.Has("keep") && !fields.Table("keep", KeepKeys()).empty()) {
    owner.Blame(owner.Get(key),
                fmt::format("{} is a quantizer with a keep rule, which has no meaning here", key));
  }
  // Some settings, such as `rope`, apply to all of a quantizer's tokens, so only `outer` can choose
  // them. If `outer` has the default for such a setting, `fields` may only repeat that default.
  // Otherwise a value in `fields` is ignored if it was inherited, and refused if it was given
  // directly.
  for (const Setting& setting : Settings()) {
    if (setting.member.owner != SettingOwner::kQuantizer) continue;
    if (!setting.IsDefault(outer)) fields.DropIfInherited(setting.name);
    if (!fields.Has(setting.name)) continue;
    if (setting.IsDefault(outer) &&
        ReadSettingValue(fields, setting, codec.axis) == setting.Get(outer))
      continue;
    owner.Blame(owner.Get(key),
                fmt::format("{} is a quantizer that sets {}, which has no meaning here", key,
                            setting.name));
  }
  return codec;
}

void QuantizerReader::CheckNamed() {
  if (named_ == nullptr) return;
  // The first pass checks nothing. It only has Flatten() record which quantizers others inherit
  // from, since those may omit required settings.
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
