#include "standalone/study.h"

#include "client/experiment/text_source.h"
#include "client/output/cells.h"
#include "client/output/table.h"
#include "common/figures.h"
#include "common/job_plan.h"
#include "common/layers.h"
#include "common/warnings.h"
#include "worker/checkpoint/model_folder.h"

namespace kvlab {
namespace {

FoundModel FindFolder(const ModelSpec& spec, const ProgressSink& /*sink*/) {
  if (!spec.is_folder())
    Refuse("this program cannot fetch {}; give a folder with --model", spec.source);
  RefuseAdapter(spec.source);
  RequireTokenizerFile(spec.source);
  return {spec.source, {spec}, StampOf(spec.source)};
}

std::string ReadLocalText(const PendingSource& source) {
  return LoadText(source, [](const std::string& name) -> std::filesystem::path {
    Refuse("this program cannot fetch {}; give a file", name);
  });
}

Row SpanRow(const JobKey& job, const ArmResult& result, const std::string& device) {
  const SpanFigures figures = Summarize(result.tokens);
  return {job.arm,
          job.context,
          job.span_end,
          (result.key_bits + result.value_bits) / 2,
          result.key_bits,
          result.value_bits,
          figures.mean_kl,
          figures.p99_kl,
          figures.top1,
          figures.ppl,
          figures.ref_ppl,
          result.usage.seconds,
          result.usage.peak_device_bytes,
          result.usage.peak_host_bytes,
          device,
          int64_t{result.script_looks_ahead},
          Maybe(job.recall)};
}

}  // namespace

void RunStudy(Device device, const EngineOptions& options, const Draft& draft, StudyTable table) {
  const PrepareJob prepare{draft.experiment, ReadLocalText(draft.text),
                           draft.experiment.calibration ? ReadLocalText(draft.calibration) : ""};
  const std::unique_ptr<Executor> engine = MakeEngine(std::move(device), FindFolder, options);
  const ProgressSink ignore = [](const Progress&) {};
  const Prepared prepared = engine->Prepare(prepare, ignore);
  for (const auto& [arm, failure] : prepared.failed_fits) {
    throw Error(failure.kind, fmt::format("arm {}: {}", arm, failure.message), failure.detail);
  }
  for (const std::string& warning : prepared.warnings) fmt::print(stderr, "warning: {}\n", warning);
  const Experiment experiment = ResolveLayers(draft.experiment, prepared.cache_layers);

  TextTable spans{{"arm", "context", "span_end", "bits", "key_bits", "value_bits", "mean_kl",
                   "p99_kl", "top1", "ppl", "ref_ppl", "seconds", "peak_device_bytes",
                   "peak_host_bytes", "device", "script_looks_ahead", "recall"}};
  TextTable probes{{"probe", "context", "span_end", "layer", "figure", "value", "recall"}};
  const bool wants_spans = table == StudyTable::kSpans;
  for (const JobKey& job : PlanJobs(experiment)) {
    if (job.kind != (wants_spans ? JobKind::kArm : JobKind::kProbes)) continue;
    fmt::print(stderr, "{}\n", Describe(job));
    const Lease work = SpanWork(job, experiment, prepared, prepared.tokens);
    if (wants_spans) {
      const ArmResult result = engine->RunArm(*work.arm, ignore);
      if (result.clamped) fmt::print(stderr, "warning: {}\n", ClampWarning(job.arm));
      spans.rows.push_back(SpanRow(job, result, engine->DeviceName()));
      continue;
    }
    for (const ProbeFigure& figure : engine->RunProbes(*work.probes, ignore).figures) {
      probes.rows.push_back({figure.probe, job.context, job.span_end, int64_t{figure.layer},
                             figure.figure, figure.value, Maybe(job.recall)});
    }
  }
  fmt::print("{}", Render(wants_spans ? spans : probes, Format::kTsv));
}

}  // namespace kvlab
