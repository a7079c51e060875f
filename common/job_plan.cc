#include "common/job_plan.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "common/condition.h"
#include "common/match_bits.h"
#include "common/scripts.h"

namespace kvlab {
namespace {

Span CutSpan(const JobKey& job, int64_t scored, const Prepared& prepared,
             const std::vector<int32_t>& tokens) {
  const auto end = tokens.begin() + job.span_end;
  Span span{prepared.model, {end - job.context - scored, end}, job.context};
  if (job.recall) {
    const double first = std::floor(*job.recall * static_cast<double>(job.context - scored));
    std::copy(end - scored, end, span.tokens.begin() + static_cast<int64_t>(first));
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
  const Spans& spans = experiment.spans;
  std::vector<JobKey> jobs{{.kind = JobKind::kPrepare}};
  const std::vector<Condition> conditions = ConditionsOf(spans);
  const auto on_first_span = [&](JobKind kind) {
    return JobKey{0, kind, conditions[0].context, spans.ends[0], "", conditions[0].recall};
  };
  if (experiment.dump) return {jobs[0], on_first_span(JobKind::kDump)};
  for (const auto& [context, recall] : conditions) {
    for (const int64_t end : spans.ends) {
      // Probes come first: they need a reference pass in any case, which the arms can then use.
      if (!experiment.probes.empty())
        jobs.push_back({0, JobKind::kProbes, context, end, "", recall});
      for (const Arm& arm : experiment.arms) {
        jobs.push_back({0, JobKind::kArm, context, end, arm.name, recall});
      }
    }
  }
  if (experiment.smoke) jobs.push_back(on_first_span(JobKind::kNoise));
  return jobs;
}

Lease SpanWork(const JobKey& job, const Experiment& experiment, const Prepared& prepared,
               const std::vector<int32_t>& tokens) {
  Span span = CutSpan(job, experiment.spans.scored, prepared, tokens);
  const SpanSize counted = CountedSpan(experiment.spans, job.context, prepared.peak_bits);
  const auto arm_work = [&](const Arm& arm) {
    ArmJob work{std::move(span), ResolveArm(experiment, arm, prepared.head_dim, counted)};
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
