#include "common/job/job_plan.h"

#include <algorithm>
#include <iterator>

#include "common/experiment/match_bits.h"
#include "common/experiment/sample_label.h"
#include "common/job/scripts.h"

namespace kvlab {
namespace {

Span SpanOf(const Sample& sample, const Prepared& prepared, const std::vector<int32_t>& tokens) {
  Span span{prepared.model};
  for (const SamplePart& part : sample.parts) {
    span.tokens.insert(span.tokens.end(), tokens.begin() + part.begin, tokens.begin() + part.end);
    if (!part.scored) span.context = span.length();
  }
  if (prepared.bos) span.tokens.front() = *prepared.bos;
  return span;
}

void AppendTables(const Prepared& prepared, const std::string& owner, std::vector<Table>& tables) {
  std::ranges::copy_if(prepared.tables, std::back_inserter(tables),
                       [&](const Table& table) { return table.owner == owner; });
}

}  // namespace

std::vector<JobKey> PlanJobs(const Experiment& experiment) {
  std::vector<JobKey> jobs{{.kind = JobKind::kPrepare}};
  const std::vector<SampleLabel> labels = LabelsOf(experiment.spans);
  if (experiment.dump) return {jobs[0], {0, JobKind::kDump, labels[0]}};
  for (const SampleLabel& label : labels) {
    // Probes come first: they need a reference pass in any case, which the arms can then use.
    if (!experiment.probes.empty()) jobs.push_back({0, JobKind::kProbes, label});
    for (const Arm& arm : experiment.arms) jobs.push_back({0, JobKind::kArm, label, arm.name});
  }
  if (experiment.smoke) jobs.push_back({0, JobKind::kNoise, labels[0]});
  return jobs;
}

Lease SpanWork(const JobKey& job, const Experiment& experiment, const Prepared& prepared,
               const std::vector<int32_t>& tokens) {
  Span span = SpanOf(FindSample(prepared.samples, job.sample), prepared, tokens);
  const SpanSize counted = CountedSpan(experiment.spans, span.context, prepared.peak_bits);
  const auto arm_work = [&](const Arm& arm) {
    ArmJob work{std::move(span), ResolveArm(experiment, arm, prepared.caches, counted)};
    AppendTables(prepared, TableOwner(arm), work.tables);
    work.scripts = ScriptsOf(arm, experiment);
    return work;
  };
  if (job.kind == JobKind::kArm) {
    return {.arm = arm_work(*std::ranges::find(experiment.arms, job.arm, &Arm::name))};
  }
  if (job.kind == JobKind::kDump) {
    const bool decoded = !experiment.arms.empty();
    return {.dump = DumpJob{arm_work(decoded ? experiment.arms[0] : Arm{}), decoded,
                            experiment.dump.value().layers}};
  }
  if (job.kind == JobKind::kProbes) {
    ProbeJob work{std::move(span), experiment.probes};
    for (const Probe& probe : work.probes) AppendTables(prepared, TableOwner(probe), work.tables);
    return {.probes = std::move(work)};
  }
  return {.noise = std::move(span)};
}

}  // namespace kvlab
