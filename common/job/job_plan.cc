#include "common/job/job_plan.h"

#include <algorithm>
#include <iterator>

#include "common/experiment/eviction.h"
#include "common/experiment/match_bits.h"
#include "common/experiment/sample_label.h"
#include "common/job/scripts.h"

namespace kvlab {
namespace {

Span SpanOf(const Sample& sample, const Experiment& experiment, const Prepared& prepared,
            const std::vector<int32_t>& tokens) {
  Span span{.context = sample.context()};
  for (const SamplePart& part : sample.parts) {
    const int64_t begin = span.length();
    span.tokens.insert(span.tokens.end(), tokens.begin() + part.begin, tokens.begin() + part.end);
    if (part.scored && experiment.has_answers())
      span.answers.push_back({begin, span.length(), part.depth});
  }
  if (prepared.bos) span.tokens.front() = *prepared.bos;
  return span;
}

// A sample's jobs run in the order of the arms, so the first brings the later ones along.
std::vector<Arm> CompanionsOf(const Arm& arm, const std::vector<Arm>& arms) {
  constexpr size_t kMostCompanions = 15;
  std::vector<Arm> companions;
  if (!OnlyEvicts(arm)) return companions;
  for (auto other = std::ranges::find(arms, arm.name, &Arm::name) + 1;
       other != arms.end() && companions.size() < kMostCompanions; ++other) {
    if (OnlyEvicts(*other)) companions.push_back(*other);
  }
  return companions;
}

void AppendTables(const Prepared& prepared, const std::string& owner, std::vector<Table>& tables) {
  std::ranges::copy_if(prepared.tables, std::back_inserter(tables),
                       [&](const Table& table) { return table.owner == owner; });
}

}  // namespace

std::vector<JobKey> PlanJobs(const Experiment& experiment) {
  std::vector<JobKey> jobs{{.kind = JobKind::kPrepare}};
  if (std::holds_alternative<PrepareOnly>(experiment.task)) return jobs;
  const std::vector<SampleLabel> labels = LabelsOf(experiment.spans);
  if (experiment.dump()) return {jobs[0], {0, JobKind::kDump, labels[0]}};
  for (const SampleLabel& label : labels) {
    // Probes come first: they need a reference pass in any case, which the arms can then use.
    if (experiment.is_survey() || !experiment.probes.empty())
      jobs.push_back({0, JobKind::kProbes, label});
    if (experiment.is_survey()) continue;
    for (const Arm& arm : experiment.arms) jobs.push_back({0, JobKind::kArm, label, arm.name});
  }
  if (experiment.smoke) jobs.push_back({0, JobKind::kNoise, labels[0]});
  return jobs;
}

Lease SpanWork(const JobKey& job, const Experiment& experiment, const Prepared& prepared,
               const std::vector<int32_t>& tokens) {
  Span span = SpanOf(FindSample(prepared.samples, job.sample), experiment, prepared, tokens);
  span.model = prepared.model;
  const SpanSize counted = CountedSpan(experiment.spans, span.context, prepared.peak_bits);
  const auto arm_work = [&](const Arm& arm) {
    ArmJob work{std::move(span), ResolveArm(experiment, arm, prepared.caches, counted)};
    AppendTables(prepared, TableOwner(arm), work.tables);
    work.scripts = ScriptsOf(arm, experiment);
    return work;
  };
  if (job.kind == JobKind::kArm) {
    ArmJob work = arm_work(*std::ranges::find(experiment.arms, job.arm, &Arm::name));
    work.experiment_id = job.experiment_id;
    if (experiment.has_answers()) {
      for (const Sample& sample : PackOf(prepared.samples, job.sample)) {
        if (sample.label < job.sample) ++work.place;
        work.pack.push_back(SpanOf(sample, experiment, prepared, tokens));
      }
    }
    if (work.pack.empty()) work.companions = CompanionsOf(work.arm, experiment.arms);
    return {.arm = std::move(work)};
  }
  if (job.kind == JobKind::kDump) {
    const bool decoded = !experiment.arms.empty();
    return {.dump = DumpJob{arm_work(decoded ? experiment.arms[0] : Arm{}), decoded,
                            experiment.dump()->layers}};
  }
  if (job.kind == JobKind::kProbes) {
    ProbeJob work{std::move(span), experiment.probes};
    for (const Probe& probe : work.probes) AppendTables(prepared, TableOwner(probe), work.tables);
    if (experiment.is_survey()) {
      work = {work.span, {}, prepared.tables, {}, experiment.scripts};
      for (const Arm& arm : experiment.arms)
        work.arms.push_back(ResolveArm(experiment, arm, prepared.caches, counted));
    }
    return {.probes = std::move(work)};
  }
  return {.noise = std::move(span)};
}

}  // namespace kvlab
