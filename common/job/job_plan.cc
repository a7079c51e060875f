#include "common/job/job_plan.h"

#include <algorithm>
#include <iterator>

#include "common/experiment/eviction.h"
#include "common/experiment/match_bits.h"
#include "common/experiment/sample_label.h"
#include "common/job/fingerprint.h"
#include "common/job/scripts.h"

namespace kvlab {
namespace {

Span SpanOf(const Sample& sample, const Experiment& experiment, const Prepared& prepared,
            const std::vector<int32_t>& tokens) {
  Span span{.model = prepared.model, .context = sample.context()};
  // Drop the chat template's hash. The template affects a job only through the span's tokens.
  span.model.fingerprint = FilesPart(span.model.fingerprint);
  for (const SamplePart& part : sample.parts) {
    const int64_t begin = span.length();
    span.tokens.insert(span.tokens.end(), tokens.begin() + part.begin, tokens.begin() + part.end);
    if (part.scored && experiment.has_answers())
      span.answers.push_back({begin, span.length(), part.depth});
  }
  if (prepared.bos) span.tokens.front() = *prepared.bos;
  return span;
}

// Returns the first few of `arms` that only evict. Such arms all have the same cache until the
// context ends, so they can share one pass of the model.
std::vector<Arm> EvictingArms(std::span<const Arm> arms) {
  constexpr size_t kMostArms = 16;
  std::vector<Arm> evicting;
  for (const Arm& arm : arms) {
    if (evicting.size() < kMostArms && OnlyEvicts(arm)) evicting.push_back(arm);
  }
  return evicting;
}

void AppendTables(const Prepared& prepared, const std::string& owner, std::vector<Table>& tables) {
  for (const Table& table : prepared.tables) {
    if (!table.OwnedBy(owner)) continue;
    tables.emplace_back(table).owner = owner;
    tables.back().sharers.clear();
  }
}

}  // namespace

std::vector<JobKey> PlanJobs(const Experiment& experiment) {
  std::vector<JobKey> jobs{{.kind = JobKind::kPrepare}};
  if (std::holds_alternative<PrepareOnly>(experiment.task)) return jobs;
  const std::vector<SampleLabel> labels = LabelsOf(experiment.spans);
  if (experiment.dump()) return {jobs[0], {0, JobKind::kDump, labels[0]}};
  for (const SampleLabel& label : labels) {
    // Probes (diagnostic measurements) always run the reference, so they go first, and the arms can
    // then reuse the reference's output.
    if (experiment.is_survey() || !experiment.probes.empty())
      jobs.push_back({0, JobKind::kProbes, label});
    if (experiment.is_survey()) continue;
    for (const Arm& arm : experiment.arms) jobs.push_back({0, JobKind::kArm, label, arm.name});
  }
  if (experiment.smoke) jobs.push_back({0, JobKind::kNoise, labels[0]});
  return jobs;
}

JobInput SpanInput(const JobKey& job, const Experiment& experiment, const Prepared& prepared,
                   const std::vector<int32_t>& tokens) {
  const Sample& own = FindSample(prepared.samples, job.sample);
  const auto span_of = [&](const Sample& sample) {
    return SpanOf(sample, experiment, prepared, tokens);
  };
  const auto resolved = [&](const Arm& arm) {
    return ResolveArm(experiment, arm, prepared.caches,
                      CountedSpan(experiment.spans, own.context()));
  };
  if (job.kind == JobKind::kArm) {
    const auto arm = std::ranges::find(experiment.arms, job.arm, &Arm::name);
    const std::span<const Sample> pack = PackOf(experiment, prepared.samples, job.sample);
    ArmBatch batch{.arms = {resolved(*arm)},
                   .scripts = ScriptsOf(*arm, experiment),
                   .first = static_cast<int>(&own - pack.data())};
    if (pack.size() == 1 && OnlyEvicts(*arm))
      batch.arms = EvictingArms({arm, experiment.arms.end()});
    std::ranges::transform(pack, std::back_inserter(batch.samples), span_of);
    AppendTables(prepared, TableOwner(*arm), batch.tables);
    return batch;
  }
  if (job.kind == JobKind::kDump) {
    const bool decoded = !experiment.arms.empty();
    const Arm arm = decoded ? experiment.arms[0] : Arm{};
    ArmJob pass{span_of(own), resolved(arm), {}, ScriptsOf(arm, experiment)};
    AppendTables(prepared, TableOwner(arm), pass.tables);
    return DumpJob{std::move(pass), decoded, experiment.dump()->layers};
  }
  if (job.kind == JobKind::kNoise) return span_of(own);
  if (experiment.is_survey()) {
    ProbeJob survey{span_of(own), {}, prepared.tables, {}, experiment.scripts};
    std::ranges::transform(experiment.arms, std::back_inserter(survey.arms), resolved);
    return survey;
  }
  ProbeJob work{span_of(own), experiment.probes};
  for (const Probe& probe : work.probes) AppendTables(prepared, TableOwner(probe), work.tables);
  return work;
}

std::vector<JobKey> JobsOf(const ArmBatch& batch, const JobKey& job, const Prepared& prepared) {
  const std::span samples(&FindSample(prepared.samples, job.sample),
                          batch.samples.size() - batch.first);
  std::vector<JobKey> jobs;
  for (const Arm& arm : batch.arms) {
    for (const Sample& sample : samples)
      jobs.push_back({job.experiment_id, JobKind::kArm, sample.label, arm.name});
  }
  return jobs;
}

}  // namespace kvlab
