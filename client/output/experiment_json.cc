#include "client/output/experiment_json.h"

#include "client/output/phrases.h"
#include "common/experiment/eviction.h"
#include "common/experiment/rope_text.h"
#include "common/quantizer/settings.h"
#include "common/reader/keywords.h"

namespace kvlab {
namespace {

Json ScriptJson(const Codec& codec, const Experiment& experiment) {
  const Json options = Json::parse(codec.options, nullptr, /*allow_exceptions=*/false);
  return {{"grid", codec.grid},
          {"script",
           {{"name", NameByHash(experiment.scripts, codec.script)}, {"sha256", codec.script}}},
          {"options", options.is_object() ? options : Json::object()},
          {"timeout", codec.timeout > 0 ? Json(codec.timeout) : Json()}};
}

// Adds to `json` the settings that belong to one struct (Codec, Quantizer or Keep), which `owner`
// selects. `rope` and `match_bits` are omitted if they have their defaults. A numeric setting whose
// default is a word, such as sign_seed = "none", is written as null if it has that default.
Json WithSettingsJson(Json json, SettingOwner owner, const Quantizer& quantizer) {
  for (const Setting& setting : Settings()) {
    if (setting.member.owner != owner) continue;
    const bool unset = setting.IsDefault(quantizer);
    if (unset && (owner == SettingOwner::kQuantizer || setting.member.type.is_string())) continue;
    const Json value = setting.Get(quantizer);
    json[setting.name] =
        unset && value.is_string() && setting.member.type.is_number() ? Json() : value;
  }
  return json;
}

Json CodecJson(const Codec& codec, const Experiment& experiment) {
  if (!codec.quantizes()) return {{"grid", codec.grid}};
  Json json = codec.scripted()
                  ? ScriptJson(codec, experiment)
                  : WithSettingsJson({{"grid", codec.grid}}, SettingOwner::kCodec, {codec});
  if (!codec.tables.empty()) {
    json["tables"] = {{"name", NameByHash(experiment.table_sets, codec.tables)},
                      {"sha256", codec.tables}};
  }
  return json;
}

Json ProbeJson(const Probe& probe, const Experiment& experiment) {
  Json json{{"name", probe.name}, {"kind", Keyword(probe.kind)}};
  if (probe.kind == ProbeKind::kCoAttention) {
    json.update({{"groups", Keyword(probe.groups)}, {"count", probe.count}});
  } else {
    json["values"] = CodecJson(probe.values, experiment);
  }
  return json;
}

Json BarJson(const Bar& bar) {
  Json json{{"name", bar.name}, {"spans", bar.spans ? Json(*bar.spans) : Json("most")}};
  json["after_the_fact"] = bar.after_the_fact;
  if (!bar.arms.empty()) json["arms"] = bar.arms;
  if (bar.bits_at_most) json["bits_at_most"] = *bar.bits_at_most;
  if (bar.value_bits_at_most) json["value_bits_at_most"] = *bar.value_bits_at_most;
  if (bar.test == BarTest::kKlAtMost) json["kl_at_most"] = bar.kl_at_most;
  if (bar.test == BarTest::kClosesGap) json.update({{"gap", bar.gap}, {"closes", bar.closes}});
  if (bar.test == BarTest::kExactAtLeast) {
    json.update({{"spans", nullptr}, {"exact_at_least", bar.at_least}});
    if (!bar.relative_to.empty()) json["relative_to"] = bar.relative_to;
  }
  if (bar.test == BarTest::kProbeAtLeast) {
    json.update({{"probe", bar.probe}, {"figure", bar.figure}, {"at_least", bar.at_least}});
  }
  return json;
}

Json TextJson(const TextSpec& text) { return {{"source", text.source}, {"sha256", text.sha256}}; }

}  // namespace

Json QuantizerJson(const Quantizer& quantizer, const Experiment& experiment) {
  Json json =
      WithSettingsJson(CodecJson(quantizer.codec, experiment), SettingOwner::kQuantizer, quantizer);
  const Keep& keep = quantizer.keep;
  if (keep == Keep{}) return json;
  json["keep"] =
      WithSettingsJson({{"as", CodecJson(keep.high, experiment)}}, SettingOwner::kKeep, quantizer);
  if (!keep.match_bits.empty()) json["keep"]["recent"] = nullptr;
  return json;
}

Json EvictionJson(const Eviction& evict, const Experiment& experiment) {
  Json json{{"method", evict.method}, {"ratio", evict.ratio}, {"adaptive", evict.adaptive}};
  if (evict.every > 0) json["every"] = evict.every;
  if (evict.tokens > 0) json.update({{"ratio", nullptr}, {"tokens", evict.tokens}});
  ForEachMethodSetting(evict, [&](const char* key, const auto& value, bool applies) {
    if (applies) json[key] = value;
  });
  if (evict.method == kScriptMethod) json.update(ScriptJson(evict.scorer, experiment));
  json.erase("grid");
  return json;
}

Json LayerRuleJson(const LayerRule& rule, const Experiment& experiment) {
  Json json{{"at", rule.each ? Json("each") : rule.kind.empty() ? Json(rule.at) : Json(rule.kind)}};
  if (rule.keys) json["keys"] = QuantizerJson(*rule.keys, experiment);
  if (rule.values) json["values"] = QuantizerJson(*rule.values, experiment);
  if (rule.evict) json["evict"] = EvictionJson(*rule.evict, experiment);
  if (rule.keeps_all) json["evict"] = "none";
  return json;
}

Json ModelJson(const ModelSpec& model) {
  return {{"source", model.source},
          {"revision", model.revision},
          {"weights", Keyword(model.weights)},
          {"rope", RopeText(model.rope)}};
}

Json ExperimentJson(const Experiment& experiment) {
  const Spans& spans = experiment.spans;
  Json json{{"name", experiment.name},
            {"description", experiment.description},
            {"verdict", experiment.verdict},
            {"model", ModelJson(experiment.model)},
            {"text", TextJson(experiment.text)},
            {"spans",
             {{"context", spans.contexts},
              {"scored", spans.scored},
              {"ends", spans.ends},
              {"recall", spans.recall}}},
            {"calibration", nullptr}};
  if (experiment.calibration) {
    json["calibration"] = TextJson(experiment.calibration->text);
    json["calibration"]["tokens"] = experiment.calibration->tokens;
  }
  if (experiment.has_sample_file()) json["samples"] = TextJson(experiment.text);
  if (const Needles* needles = experiment.needles()) {
    json["needles"] = {{"questions", needles->questions},
                       {"distractors", needles->distractors},
                       {"hops", needles->hops},
                       {"values", Keyword(needles->values)},
                       {"seed", needles->seed}};
  }
  json["arms"] = ListOf(experiment.arms, [&](const Arm& arm) {
    return Json{
        {"name", arm.name},
        {"keys", QuantizerJson(arm.keys, experiment)},
        {"values", QuantizerJson(arm.values, experiment)},
        {"layers", ListOf(arm.layers,
                          [&](const LayerRule& rule) { return LayerRuleJson(rule, experiment); })},
        {"reported_kl", arm.reported_kl},
        {"evict", arm.evict ? EvictionJson(*arm.evict, experiment) : Json()}};
  });
  json["probes"] =
      ListOf(experiment.probes, [&](const Probe& probe) { return ProbeJson(probe, experiment); });
  json["gaps"] = ListOf(experiment.gaps, [](const Gap& gap) {
    return Json{{"name", gap.name}, {"from", gap.from}, {"to", gap.to}};
  });
  json["bars"] = ListOf(experiment.bars, BarJson);
  json["scripts"] = ListOf(experiment.scripts, [](const Script& script) {
    return Json{{"name", script.name}, {"sha256", script.sha256}, {"source", script.source}};
  });
  return json;
}

}  // namespace kvlab
