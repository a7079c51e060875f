#include "client/experiment/quantizer_reader.h"

#include <algorithm>

#include "common/checks.h"
#include "common/spelling.h"

namespace kvlab {
namespace {

constexpr int64_t kCausalBlock = 128;
constexpr size_t kMostNamed = 1000;

Words QuantizerKeys() {
  return {"like",  "grid",       "bits",   "group",         "basis", "axis", "outliers",
          "boost", "boost_bits", "ledger", "ledger_groups", "gain",  "keep", "dictionary_bits"};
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

// A `partial` quantizer gets stand-ins for the keys that have no default.
Codec ToCodec(Fields& fields, bool partial) {
  Codec codec{.grid = ReadGrid(fields, partial)};
  if (!codec.quantizes()) {
    for (const std::string& key : QuantizerKeys()) fields.DropIfOlder(key, "grid");
  }
  const auto require = [&](std::string_view key, int& value) {
    if (!partial) fields.Get(key);  // Refuses a missing key.
    value = 1;
  };
  if (codec.quantizes()) require("bits", codec.bits);
  if (codec.grid == kDictionaryGrid) {
    require("dictionary_bits", codec.dictionary_bits);
  } else {
    fields.DropIfOlder("dictionary_bits", "grid");
  }
  fields.Read("bits", codec.bits);
  fields.Read("dictionary_bits", codec.dictionary_bits);
  fields.Read("group", codec.group);
  fields.ReadKeyword("basis", codec.basis);
  fields.ReadKeyword("axis", codec.axis);
  fields.Read("outliers", codec.outliers);
  fields.Read("boost", codec.boost);
  if (codec.boost == 0) fields.DropIfOlder("boost_bits", "boost");
  if (codec.boost > 0) codec.boost_bits = std::min(codec.bits, 64) + 1;
  fields.Read("boost_bits", codec.boost_bits);
  fields.ReadKeyword("ledger", codec.ledger);
  if (codec.ledger == KeyGrouping::kNone) fields.DropIfOlder("ledger_groups", "ledger");
  fields.Read("ledger_groups", codec.ledger_groups);
  ReadGain(fields, codec);
  return codec;
}

}  // namespace

QuantizerReader::QuantizerReader(const Fields& top, KeyLines& lines)
    : top_(top), lines_(lines), named_(top.Find("quantizer")) {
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

const TomlValue* QuantizerReader::Definition(const TomlValue& value) const {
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
  top_.Blame(value, fmt::format("{} is {}, which is no quantizer; {}", value.key,
                                Quoted(value.text), Alternatives(value.text, names)));
}

Fields QuantizerReader::Flatten(const TomlValue& table, const std::string& path) {
  static const TomlValue kNone{
      .children = {{.type = TomlValue::Type::kText, .key = "grid", .text = std::string(kNoGrid)}}};
  Fields fields(table, path, QuantizerKeys(), lines_);
  std::set<const TomlValue*> seen{&table};
  for (const TomlValue* child = &table;;) {
    const auto like = std::ranges::find(child->children, "like", &TomlValue::key);
    if (like == child->children.end()) return fields;
    const TomlValue* parent = Definition(*like);
    if (parent == nullptr) parent = &kNone;
    if (!seen.insert(parent).second) {
      fields.Blame(*like, fmt::format("like is {}, which leads back to itself in a cycle",
                                      Quoted(like->text)));
    }
    parents_.insert(parent);
    fields.Inherit(*parent);
    child = parent;
  }
}

std::optional<Fields> QuantizerReader::Resolve(const Fields& owner, std::string_view key) {
  const TomlValue* table = owner.Has(key) ? Definition(owner.Get(key)) : nullptr;
  if (table == nullptr) return std::nullopt;
  return Flatten(*table, owner.PathOf(key));
}

Quantizer QuantizerReader::ToQuantizer(Fields& fields, bool partial) {
  Quantizer quantizer{.codec = ToCodec(fields, partial)};
  Keep& keep = quantizer.keep;
  const bool by_channel = quantizer.codec.axis == Axis::kChannel;
  if (by_channel) keep.block = quantizer.codec.group;
  if (!fields.Has("keep")) return quantizer;

  const Fields rule = fields.Table("keep", KeepKeys());
  keep.high = ReadCodec(rule, "as");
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
  if (!by_channel && keep.attended > 0 && keep.ranking == Ranking::kCausal) {
    keep.block = kCausalBlock;
  }
  rule.Read("block", keep.block);
  return quantizer;
}

Quantizer QuantizerReader::Read(const Fields& owner, std::string_view key) {
  std::optional<Fields> fields = Resolve(owner, key);
  return fields ? ToQuantizer(*fields, /*partial=*/false) : Quantizer{};
}

Codec QuantizerReader::ReadCodec(const Fields& owner, std::string_view key) {
  std::optional<Fields> fields = Resolve(owner, key);
  if (!fields) return {};
  Codec codec = ToCodec(*fields, /*partial=*/false);
  // `keep = {}` sheds an inherited rule.
  if (fields->Has("keep") && !fields->Table("keep", KeepKeys()).empty()) {
    owner.Blame(owner.Get(key),
                fmt::format("{} is a quantizer with a keep rule, which has no meaning here", key));
  }
  return codec;
}

void QuantizerReader::CheckNamed() {
  if (named_ == nullptr) return;
  std::vector<Fields> all;
  all.reserve(named_->children.size());
  for (const TomlValue& table : named_->children) {
    all.push_back(Flatten(table, "quantizer/" + table.key));
  }
  for (size_t i = 0; i < all.size(); ++i) {
    const TomlValue& table = named_->children[i];
    CheckNamedQuantizer(table.key, ToQuantizer(all[i], parents_.contains(&table)));
  }
}

}  // namespace kvlab
