#include "client/output/json.h"

#include "client/output/data_tables.h"
#include "client/output/experiment_json.h"
#include "client/output/phrases.h"
#include "client/output/stats_tables.h"
#include "common/results/table_json.h"

namespace kvlab {
namespace {

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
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
