#include "client/output/experiment_toml.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "client/output/experiment_json.h"
#include "common/quantizer/settings.h"
#include "common/reader/sources.h"

namespace kvlab {
namespace {

// Turns each list [x, y] in a script's options into [[x, y]]. In an experiment file, a plain list
// would mean one arm for each of its elements.
Json WrapLists(Json options) {
  if (!options.is_object()) return options.is_array() ? Json::array({options}) : options;
  for (Json& value : options) value = WrapLists(value);
  return options;
}

// Whether `key` can be omitted from the TOML file without changing the meaning of `table`. If a
// setting's default depends on other settings, the setting is written whenever it applies.
bool CanLeaveOut(const Json& table, const std::string& key, const Json& value) {
  if (value.empty() || value == Json("") || (key == "as" && value.at("grid") == "none"))
    return true;
  if (table.contains("script") && (key == "grid" || key == "method")) return true;
  if (key == "group" && table.value("grid", "") == kTrellisGrid) return true;
  const Setting* setting = FindSetting(key);
  return (table.contains("grid") || table.contains("as")) && setting != nullptr &&
         value == setting->Get({}) && (setting->implied == nullptr || !setting->InRange(value));
}

// Converts an object from experiment_json.h to the form that it has in an experiment's TOML file.
Json AsInFile(const Json& table) {
  Json file = Json::object();
  for (const auto& item : table.items()) {
    const std::string& key = item.key();
    const Json& value = item.value();
    if (CanLeaveOut(table, key, value)) continue;
    if (key == "options") {
      file[key] = WrapLists(value);
    } else if (key == "script" || key == "tables") {
      file[key] = value.at("name");
    } else if (key == "group" && value == kMaxGroup && table.at("axis") == "token") {
      file[key] = "head";
    } else {
      file[key] = value.is_object() ? AsInFile(value) : value;
    }
  }
  return file;
}

// Converts `json` to TOML and appends it to `nodes`. The output is a toml::array because that can
// hold a TOML value of any type.
void AppendNode(const Json& json, toml::array& nodes) {
  if (json.is_string()) return nodes.push_back(json.get<std::string>());
  if (json.is_boolean()) return nodes.push_back(json.get<bool>());
  if (json.is_number_integer()) return nodes.push_back(json.get<int64_t>());
  // TOML has no null. Writing NaN makes the file fail to load, which is safer than a wrong value.
  if (json.is_primitive()) return nodes.push_back(json.is_null() ? NAN : json.get<double>());
  toml::array items;
  for (const Json& item : json) AppendNode(item, items);
  if (json.is_array()) return nodes.push_back(std::move(items));
  toml::table table;
  table.is_inline(true);
  auto node = items.begin();
  for (const auto& item : json.items()) {
    // toml++ 3.3 fails to quote a key that contains an apostrophe, a tab or a newline. Appending a
    // DEL character forces quotes, and InlineToml() then removes that character. A key that already
    // contains a DEL gets one too, so that its own is not removed.
    const bool marked = item.key().find_first_of("'\t\n\x7f") != std::string::npos;
    table.insert(marked ? item.key() + '\x7f' : item.key(), std::move(*node++));
  }
  nodes.push_back(std::move(table));
}

// Formats `json` as one line of TOML. toml++ wraps long arrays, so their lines are joined again.
std::string InlineToml(const Json& json) {
  toml::array nodes;
  AppendNode(json, nodes);
  std::ostringstream stream;
  stream << toml::toml_formatter(nodes[0], toml::format_flags::allow_unicode_strings);
  std::string text = stream.str();
  std::ranges::replace(text, '\n', ' ');
  for (size_t at = 0; (at = text.find(R"(\u007F" = )", at)) != std::string::npos; ++at)
    text.erase(at, 6);
  return text;
}

// Returns a TOML table. Keys are written one by one, because a toml::table would sort them.
std::string TableToml(std::string_view header, const Json& json) {
  std::string text = header.empty() ? "" : fmt::format("\n{}\n", header);
  const Json table = AsInFile(json);
  for (const auto& item : table.items())
    text += fmt::format("{} = {}\n", item.key(), InlineToml(item.value()));
  return text;
}

Json SourceJson(const PendingSource& source) {
  return source.locations.size() == 1 ? Json(source.locations[0]) : Json(source.locations);
}

std::string ModelToml(const ModelSpec& model) {
  Json json = ModelJson(model);
  const auto& [kind, factor, trained_positions] = model.rope;
  json["rope"] = {{"type", kind == RopeKind::kYarn ? "yarn" : "linear"}, {"factor", factor}};
  if (trained_positions > 0) json["rope"]["trained_positions"] = trained_positions;
  if (kind == RopeKind::kModels) json.erase("rope");
  return TableToml("[model]", json);
}

std::string SamplingToml(const Draft& draft, Json json) {
  const Experiment& experiment = draft.experiment;
  std::string text = TableToml(experiment.has_sample_file() ? "[samples]" : "[text]",
                               {{"source", SourceJson(draft.text)}});
  if (experiment.needles()) {
    json["needles"].update(
        {{"context", experiment.spans.contexts}, {"samples", experiment.spans.ends.size()}});
    text += TableToml("[needles]", json["needles"]);
  } else if (!experiment.has_sample_file()) {
    text += TableToml("[spans]", json["spans"]);
  }
  if (!experiment.calibration) return text;
  return text + TableToml("[calibration]", {{"source", SourceJson(draft.calibration)},
                                            {"tokens", experiment.calibration->tokens}});
}

// `side` is "keys" or "values", and `rules` override the arm's quantizer for that side in some
// layers. If that quantizer's grid is "trellis" and some rules differ from it only in `bits`, this
// gives the quantizer a name, makes the arm and those rules refer to that name, and returns the
// TOML table that defines it. Otherwise it returns "".
std::string NameSharedFormat(Json& arm, Json& rules, const char* side, int number) {
  const Json own = arm[side];
  const std::string name = fmt::format("{}-of-arm-{}", side, number);
  if (own["grid"] != Json(kTrellisGrid)) return "";
  for (Json& rule : rules) {
    if (!rule.contains(side) || !rule[side].contains("bits")) continue;
    Json format = rule[side];
    format["bits"] = own["bits"];
    if (format != own) continue;
    rule[side] = {{"like", name}, {"bits", Json(rule[side]["bits"])}};
    arm[side] = name;
  }
  return arm[side] == own ? "" : TableToml(fmt::format("[quantizer.{}]", name), own);
}

Experiment SelfContained(const Draft& draft) {
  Experiment experiment = draft.experiment;
  for (Script& script : experiment.scripts) script.name = LocatePath(script.name, draft.folder);
  for (TableSet& set : experiment.table_sets) set.name = LocatePath(set.name, draft.folder);
  std::ranges::copy(experiment.matched_arms, std::back_inserter(experiment.arms));
  const auto gone = [](const auto& entries, const std::string& name) {
    const auto named = [&](const auto& entry) { return entry.name == name; };
    return !name.empty() && std::ranges::none_of(entries, named);
  };
  const auto arm_gone = [&](const std::string& name) { return gone(experiment.arms, name); };
  std::erase_if(experiment.gaps,
                [&](const Gap& gap) { return arm_gone(gap.from) || arm_gone(gap.to); });
  std::erase_if(experiment.bars, [&](const Bar& bar) {
    return arm_gone(bar.control()) || gone(experiment.gaps, bar.gap) ||
           std::ranges::any_of(bar.arms, arm_gone);
  });
  // `verdict` names the one bar that decides the verdict. If that bar is gone, drop the others too,
  // or they would decide in its place.
  if (gone(experiment.bars, experiment.verdict)) {
    experiment.verdict.clear();
    experiment.bars.clear();
  }
  return experiment;
}

}  // namespace

std::string QuantizerToml(const Quantizer& quantizer, const Experiment& experiment) {
  return InlineToml(AsInFile(QuantizerJson(quantizer, experiment)));
}

std::string EvictionToml(const Eviction& eviction, const Experiment& experiment) {
  return InlineToml(AsInFile(EvictionJson(eviction, experiment)));
}

std::vector<std::string> ResolvedArmLines(const Experiment& experiment) {
  std::vector<std::string> lines;
  for (const Arm& arm : experiment.arms) {
    lines.push_back(fmt::format("{}: keys = {}, values = {}", arm.name,
                                QuantizerToml(arm.keys, experiment),
                                QuantizerToml(arm.values, experiment)));
    if (arm.evict) lines.back() += ", evict = " + EvictionToml(*arm.evict, experiment);
    for (const LayerRule& rule : arm.layers) {
      lines.push_back(fmt::format("{}, layer rule: {}", arm.name,
                                  InlineToml(AsInFile(LayerRuleJson(rule, experiment)))));
    }
  }
  return lines;
}

std::string ExperimentToml(const Draft& draft) {
  const Experiment experiment = SelfContained(draft);
  Json json = ExperimentJson(experiment);
  std::string text = TableToml("", {{"name", experiment.name},
                                    {"description", experiment.description},
                                    {"verdict", experiment.verdict}});
  text += ModelToml(experiment.model) + SamplingToml(draft, json);
  int number = 0;
  for (Json& arm : json["arms"]) {
    ++number;
    Json rules = std::exchange(arm["layers"], nullptr);
    for (const char* side : {"keys", "values"}) text += NameSharedFormat(arm, rules, side, number);
    text += TableToml("[[arm]]", arm);
    for (const Json& rule : rules) text += TableToml("[[arm.layers]]", rule);
  }
  for (const Json& probe : json["probes"]) text += TableToml("[[probe]]", probe);
  for (const Json& gap : json["gaps"]) text += TableToml("[[gap]]", gap);
  for (Json& bar : json["bars"]) {
    if (bar["after_the_fact"] == false) bar.erase("after_the_fact");
    text += TableToml("[[bar]]", bar);
  }
  return text;
}

}  // namespace kvlab
