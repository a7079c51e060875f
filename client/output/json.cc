#include "client/output/json.h"

#include <fmt/format.h>

#include "client/output/data_tables.h"
#include "client/output/phrases.h"
#include "client/output/stats_tables.h"
#include "common/experiment/rope_text.h"
#include "common/reader/keywords.h"
#include "common/results/table_json.h"

namespace kvlab {
namespace {

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <typename Items, typename Convert>
Json ListOf(const Items& items, const Convert& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json ScriptJson(const Codec& codec, const Experiment& experiment) {
  const Json options = Json::parse(codec.options, nullptr, /*allow_exceptions=*/false);
  return {{"grid", codec.grid},
          {"script",
           {{"name", NameByHash(experiment.scripts, codec.script)}, {"sha256", codec.script}}},
          {"options", options.is_object() ? options : Json::object()},
          {"timeout", codec.timeout > 0 ? Json(codec.timeout) : Json()}};
}

Json GridJson(const Codec& codec) {
  Json gain = codec.gain_rule == GainRule::kVariance ? "variance" : "search";
  if (codec.gain_rule == GainRule::kFixed) gain = codec.gain;
  return {{"grid", codec.grid},
          {"bits", codec.bits},
          {"group", codec.group},
          {"basis", Keyword(codec.basis)},
          {"axis", Keyword(codec.axis)},
          {"outliers", codec.outliers},
          {"dictionary_bits", codec.dictionary_bits},
          {"boost", codec.boost},
          {"boost_bits", codec.boost_bits},
          {"ledger", Keyword(codec.ledger)},
          {"ledger_groups", codec.ledger_groups},
          {"gain", gain},
          {"hadamard_width", codec.hadamard_width > 0 ? Json(codec.hadamard_width) : Json()},
          {"sign_seed", codec.signs ? Json(*codec.signs) : Json()},
          {"balance", codec.balance}};
}

Json CodecJson(const Codec& codec, const Experiment& experiment) {
  if (!codec.quantizes()) return {{"grid", codec.grid}};
  Json json = codec.scripted() ? ScriptJson(codec, experiment) : GridJson(codec);
  if (!codec.tables.empty()) {
    json["tables"] = {{"name", NameByHash(experiment.table_sets, codec.tables)},
                      {"sha256", codec.tables}};
  }
  return json;
}

Json QuantizerJson(const Quantizer& quantizer, const Experiment& experiment) {
  Json json = CodecJson(quantizer.codec, experiment);
  if (quantizer.before_rope) json["rope"] = "before";
  const Keep& keep = quantizer.keep;
  if (keep == Keep{}) return json;
  json["keep"] = {{"as", CodecJson(keep.high, experiment)},
                  {"demote", Keyword(keep.demote)},
                  {"recent", keep.recent},
                  {"sinks", keep.sinks},
                  {"attended", keep.attended},
                  {"ranking", Keyword(keep.ranking)},
                  {"block", keep.block}};
  if (!keep.match_bits.empty()) {
    json["keep"].update({{"recent", nullptr}, {"match_bits", keep.match_bits}});
  }
  return json;
}

Json LayerRuleJson(const LayerRule& rule, const Experiment& experiment) {
  Json json{{"at", rule.each ? Json("each") : rule.kind.empty() ? Json(rule.at) : Json(rule.kind)}};
  if (rule.keys) json["keys"] = QuantizerJson(*rule.keys, experiment);
  if (rule.values) json["values"] = QuantizerJson(*rule.values, experiment);
  return json;
}

// With the settings of its method.
Json EvictionJson(const Eviction& evict, const Experiment& experiment) {
  using enum EvictMethod;
  Json json{
      {"method", Keyword(evict.method)}, {"ratio", evict.ratio}, {"adaptive", evict.adaptive}};
  if (evict.method == kStreamingLlm || evict.method == kExpectedAttention)
    json["sinks"] = evict.sinks;
  if (evict.method == kSnapkv || evict.method == kPyramidkv)
    json.update({{"window", evict.window}, {"pool", evict.pool}});
  if (evict.method == kPyramidkv) json["beta"] = evict.beta;
  if (evict.method == kScript) json.update(ScriptJson(evict.scorer, experiment));
  json.erase("grid");
  return json;
}

// The settings of a codec and of a keep rule, each at the value that turns it off.
Json IdleSettings() {
  const Keep keep;
  Json idle = GridJson({});
  for (const char* always_shown : {"grid", "bits", "group"}) idle.erase(always_shown);
  idle.update({{"as", CodecJson(keep.high, {})},
               {"demote", Keyword(keep.demote)},
               {"recent", keep.recent},
               {"sinks", keep.sinks},
               {"attended", keep.attended},
               {"ranking", Keyword(keep.ranking)}});
  return idle;
}

std::string SettingsText(const Json& json, const Json& idle) {
  if (!json.is_object()) return json.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::vector<std::string> settings;
  for (const auto& item : json.items()) {
    const std::string& key = item.key();
    const Json& value = item.value();
    if (value.is_null() || (idle.contains(key) && idle.at(key) == value)) continue;
    // A script's options may have the names of settings.
    settings.push_back(key + " = " + SettingsText(value, key == "options" ? Json() : idle));
  }
  return fmt::format("{{ {} }}", fmt::join(settings, ", "));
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
  if (experiment.sample_file) json["samples"] = TextJson(experiment.text);
  if (const std::optional<Needles>& needles = experiment.needles) {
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

Json SpansJson(const Report& report) {
  Json rows = RowsJson(SpansTable(report));
  for (size_t i = 0; i < report.spans.size(); ++i) {
    const SpanRow& span = report.spans[i];
    rows[i]["reference_seconds"] = span.usage.reference_seconds;
    rows[i]["tile_plan"] = span.usage.tile_plan;
    rows[i]["layers"] = ListOf(span.layers, [](const LayerError& error) {
      return Json{{"layer", error.layer}, {"key_error", error.keys}, {"value_error", error.values}};
    });
  }
  return rows;
}

Json BarsJson(const Report& report) {
  Json rows = RowsJson(BarsTable(report));
  size_t i = 0;
  for (const ContextReport& context : report.contexts) {
    for (const BarOutcome& bar : context.bars) {
      rows[i]["over_budget"] = bar.over_budget;
      rows[i++]["counts"] = ListOf(bar.counts, [](const BarCount& count) {
        return Json{{"name", count.name}, {"met", count.met}, {"missing", count.missing}};
      });
    }
  }
  return rows;
}

}  // namespace

std::string ComparisonAsJson(const TextTable& spans, const TextTable& summary,
                             const std::vector<std::string>& notes) {
  return Dump({{"spans", RowsJson(spans)}, {"summary", RowsJson(summary)}, {"notes", notes}});
}

std::vector<std::string> ResolvedArmLines(const Experiment& experiment) {
  const Json idle = IdleSettings();
  std::vector<std::string> lines;
  for (const Arm& arm : experiment.arms) {
    lines.push_back(fmt::format("{}: keys = {}, values = {}", arm.name,
                                SettingsText(QuantizerJson(arm.keys, experiment), idle),
                                SettingsText(QuantizerJson(arm.values, experiment), idle)));
    if (arm.evict)
      lines.back() += ", evict = " + SettingsText(EvictionJson(*arm.evict, experiment), {});
    for (const LayerRule& rule : arm.layers) {
      lines.push_back(fmt::format("{}, layer rule: {}", arm.name,
                                  SettingsText(LayerRuleJson(rule, experiment), idle)));
    }
  }
  return lines;
}

std::string ReportAsJson(const Report& report, const std::vector<JobStatus>& jobs,
                         const std::vector<ArmStatistics>& statistics) {
  const Experiment& experiment = report.experiment;
  const ExperimentSummary& summary = report.summary;
  Json json{{"id", summary.id},
            {"name", summary.name},
            {"state", StateName(summary.state)},
            {"partial", summary.state != ExperimentState::kDone},
            {"submitted", TimeText(summary.submitted_ms)},
            {"finished", summary.finished_ms ? Json(TimeText(*summary.finished_ms)) : Json()},
            {"smoke", experiment.smoke},
            {"overridden", experiment.overridden},
            {"extends", experiment.extends != 0 ? Json(experiment.extends) : Json()},
            {"repeats", experiment.repeats != 0 ? Json(experiment.repeats) : Json()},
            {"experiment", ExperimentJson(experiment)},
            {"model", nullptr},
            {"noise", nullptr},
            {"failed_jobs", Json::array()}};
  if (report.model) {
    json["model"] = ModelJson(report.model->spec);
    json["model"]["fingerprint"] = report.model->fingerprint;
  }
  if (report.noise) {
    json["noise"] = {{"tile_kl", report.noise->tile_kl},
                     {"precision_kl", OrNull(report.noise->precision_kl)}};
  }
  for (const JobStatus& job : jobs) {
    if (job.state != JobState::kFailed) continue;
    json["failed_jobs"].push_back({{"job", Describe(job.key)},
                                   {"error", LastFailure(job).message},
                                   {"detail", LastFailure(job).detail}});
  }
  json["verdicts"] = ListOf(report.contexts, [&](const ContextReport& context) {
    return Json{{"context", context.condition.context},
                {"verdict", VerdictName(context.verdict)},
                {"as_registered", AsRegistered(experiment, context)},
                {"after_the_fact", DecidedAfterTheFact(experiment, context)},
                {"recall", OrNull(context.condition.recall)}};
  });
  json["arms"] = RowsJson(ArmsTable(report));
  json["matched_windows"] = ListOf(MatchedWindows(report), [](const MatchedWindow& window) {
    return Json{{"arm", window.arm},       {"context", window.condition.context},
                {"side", window.side},     {"match_bits", window.match_bits},
                {"recent", window.recent}, {"recall", OrNull(window.condition.recall)}};
  });
  json["warnings"] = report.warnings;
  json["mixed_spans"] = ListOf(report.mixed_spans, [](const MixedSpan& span) {
    return Json{{"context", span.sample.context},
                {"span_end", span.sample.span_end},
                {"devices", span.devices},
                {"recall", OrNull(span.sample.recall)}};
  });
  json["spans"] = SpansJson(report);
  json["probes"] = RowsJson(ProbesTable(report.probes));
  json["bars"] = BarsJson(report);
  json["stats"] = RowsJson(StatsTable(report, statistics));
  json["engine"] = report.engine.empty() ? Json() : Json(report.engine);
  json["version"] = report.version;
  return Dump(json);
}

}  // namespace kvlab
