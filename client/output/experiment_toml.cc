#include "client/output/experiment_toml.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "client/output/experiment_json.h"
#include "common/experiment/quantizer_checks.h"
#include "common/reader/keywords.h"
#include "common/reader/sources.h"

namespace kvlab {
namespace {

// JSON's escapes are TOML's too, but TOML also wants one for DEL.
std::string Literal(const Json& json) {
  std::string text;
  for (const char c : json.dump(-1, ' ', false, Json::error_handler_t::replace))
    text += c == '\x7f' ? "\\u007f" : std::string(1, c);
  return text;
}

std::string TomlKey(const std::string& key) {
  const auto bare = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  return !key.empty() && std::ranges::all_of(key, bare) ? key : Literal(key);
}

// A script's options. Outside a list, a list needs another around it, or it would be a sweep.
std::string OptionsToml(const Json& json, bool in_list = false) {
  if (!json.is_structured()) return Literal(json);
  std::vector<std::string> items;
  for (const auto& item : json.items()) {
    items.push_back(json.is_array()
                        ? OptionsToml(item.value(), true)
                        : TomlKey(item.key()) + " = " + OptionsToml(item.value(), in_list));
  }
  const std::string joined = fmt::format("{}", fmt::join(items, ", "));
  if (json.is_object()) return "{ " + joined + " }";
  return in_list ? "[" + joined + "]" : "[[" + joined + "]]";
}

std::string InlineToml(const Json& json, const Json& idle);

// "key = value" for each setting of the object that is not as in `idle`.
std::vector<std::string> Settings(const Json& json, const Json& idle) {
  std::vector<std::string> settings;
  for (const auto& item : json.items()) {
    const std::string& key = item.key();
    const Json& value = item.value();
    const bool implied = json.contains("script") && (key == "grid" || key == "method");
    if (value.empty() || implied || (idle.contains(key) && idle.at(key) == value)) continue;
    std::string text;
    if (key == "options") {
      text = OptionsToml(value);
    } else if (key == "script" || key == "tables") {
      text = Literal(value.at("name"));
    } else if (key == "group" && value == kMaxGroup && json.value("axis", "") != "channel") {
      text = Literal("head");
    } else {
      text = InlineToml(value, key == "evict" ? Json() : idle);
    }
    settings.push_back(fmt::format("{} = {}", key, text));
  }
  return settings;
}

std::string InlineToml(const Json& json, const Json& idle) {
  if (json.is_object()) return fmt::format("{{ {} }}", fmt::join(Settings(json, idle), ", "));
  if (!json.is_array()) return Literal(json);
  std::vector<std::string> items;
  for (const Json& item : json) items.push_back(Literal(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string TableToml(std::string_view header, const Json& json, const Json& idle = {}) {
  return fmt::format("\n{}\n{}\n", header, fmt::join(Settings(json, idle), "\n"));
}

Json SourceJson(const PendingSource& source) {
  return source.locations.size() == 1 ? Json(source.locations[0]) : Json(source.locations);
}

std::string ModelToml(const ModelSpec& model) {
  Json json = ModelJson(model);
  json["rope"] = nullptr;
  if (model.rope.kind != RopeKind::kModels) {
    json["rope"] = {{"type", model.rope.kind == RopeKind::kYarn ? "yarn" : "linear"},
                    {"factor", model.rope.factor},
                    {"trained_positions", model.rope.trained_positions}};
  }
  return TableToml("[model]", json, {{"revision", ""}, {"trained_positions", 0}});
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
  // The other bars were not meant to decide.
  if (gone(experiment.bars, experiment.verdict)) {
    experiment.verdict.clear();
    experiment.bars.clear();
  }
  return experiment;
}

}  // namespace

std::string QuantizerToml(const Quantizer& quantizer, const Experiment& experiment) {
  return InlineToml(QuantizerJson(quantizer, experiment), IdleSettings());
}

std::string EvictionToml(const Eviction& eviction, const Experiment& experiment) {
  return InlineToml(EvictionJson(eviction, experiment), {});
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
                                  InlineToml(LayerRuleJson(rule, experiment), IdleSettings())));
    }
  }
  return lines;
}

std::string ExperimentToml(const Draft& draft) {
  const Experiment experiment = SelfContained(draft);
  Json json = ExperimentJson(experiment);
  const Json top{{"name", experiment.name},
                 {"description", experiment.description},
                 {"verdict", experiment.verdict}};
  std::string text =
      fmt::format("{}\n", fmt::join(Settings(top, {{"description", ""}, {"verdict", ""}}), "\n"));
  text += ModelToml(experiment.model) + SamplingToml(draft, json);
  for (Json& arm : json["arms"]) {
    const Json rules = std::exchange(arm["layers"], nullptr);
    text += TableToml("[[arm]]", arm, IdleSettings());
    for (const Json& rule : rules) text += TableToml("[[arm.layers]]", rule, IdleSettings());
  }
  for (const Json& probe : json["probes"]) text += TableToml("[[probe]]", probe, IdleSettings());
  for (const Json& gap : json["gaps"]) text += TableToml("[[gap]]", gap);
  for (const Json& bar : json["bars"])
    text += TableToml("[[bar]]", bar, {{"after_the_fact", false}});
  return text;
}

}  // namespace kvlab
