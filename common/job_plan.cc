#include "common/job_plan.h"

#include <algorithm>
#include <iterator>

#include "common/match_bits.h"
#include "common/scripts.h"

namespace kvlab {
namespace {

Span CutSpan(const JobKey& job, int64_t scored, const Prepared& prepared) {
  const auto end = prepared.tokens.begin() + job.span_end;
  Span span{prepared.model, {end - job.context - scored, end}, job.context};
  if (prepared.bos) span.tokens.front() = *prepared.bos;
  return span;
}

void AppendTables(const Prepared& prepared, const std::string& owner, std::vector<Table>& tables) {
  std::ranges::copy_if(prepared.tables, std::back_inserter(tables),
                       [&](const Table& table) { return table.owner == owner; });
}

}  // namespace

std::vector<JobKey> PlanJobs(const Experiment& experiment) {
  const Spans& spans = experiment.spans;
  std::vector<JobKey> jobs{{.kind = JobKind::kPrepare}};
  if (experiment.dump) return {jobs[0], {0, JobKind::kDump, spans.contexts[0], spans.ends[0]}};
  for (const int64_t context : spans.contexts) {
    for (const int64_t end : spans.ends) {
      // Probes come first: they need a reference pass in any case, which the arms can then use.
      if (!experiment.probes.empty()) jobs.push_back({0, JobKind::kProbes, context, end});
      for (const Arm& arm : experiment.arms) {
        jobs.push_back({0, JobKind::kArm, context, end, arm.name});
      }
    }
  }
  if (experiment.smoke) jobs.push_back({0, JobKind::kNoise, spans.contexts[0], spans.ends[0]});
  return jobs;
}

Lease SpanWork(const JobKey& job, const Experiment& experiment, const Prepared& prepared) {
  Span span = CutSpan(job, experiment.spans.scored, prepared);
  const auto arm_work = [&](const Arm& arm) {
    ArmJob work{std::move(span), ResolveArm(experiment, arm, prepared.head_dim, job.context)};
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
