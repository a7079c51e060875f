#include "client/plan/schedule.h"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "common/experiment/eviction.h"
#include "engine/eval/prepare.h"
#include "engine/fit/fitter.h"
#include "engine/fit/tables.h"
#include "engine/model/layer.h"

namespace kvlab {
namespace {

// Returns the work of running the model to gather moments, the statistics to which some quantizers
// are fitted. That run reads only short passages, so the cost of attention is ignored.
Work MomentsWork(const Experiment& experiment, const ModelConfig& config) {
  if (MomentsNeeded(experiment, config).empty()) return {};
  return {LayersWork(config, 0, config.layer_count(), MomentTokens(experiment), 0).products};
}

Work CalibrationWork(const Experiment& experiment, const ModelConfig& config) {
  if (!Calibrates(experiment, config)) return {};
  const int64_t tokens = experiment.calibration.value().tokens;
  const std::vector<int> layers = CacheLayers(config);
  Work work = LayersWork(config, 0, layers.back() + 1, tokens, 0);
  for (const int layer : layers) {
    std::vector<CodecUse> searched;
    for (CodecUse use : FittedUses(experiment, layer)) {
      use.owner.clear();  // Arms with the same quantizer share a calibration, so count it once.
      if (use.codec.gain_rule != GainRule::kSearch || !use.codec.tables.empty()) continue;
      if (std::ranges::count(searched, use) > 0) continue;
      searched.push_back(use);
      work += Layer(config, layer).attention->CountQueries(tokens, tokens, 2);
    }
  }
  return work;
}

// Returns the job's own work, which leaves out the span's reference pass.
Work JobWork(const JobKey& job, const Experiment& experiment, const ModelConfig& config) {
  const int64_t scored = experiment.spans.scored;
  if (job.kind == JobKind::kArm) {
    const auto arm = std::ranges::find(experiment.arms, job.arm, &Arm::name);
    const bool shares = OnlyEvicts(*arm) && std::any_of(experiment.arms.begin(), arm, OnlyEvicts);
    return shares ? BranchWork(config, job.sample.context, scored)
                  : ArmWork(config, job.sample.context, scored, *arm);
  }
  if (job.kind == JobKind::kNoise) {
    return ReferenceWork(config, job.sample.context, scored) + LogitsWork(config, 2 * scored);
  }
  Work work;
  for (const Probe& probe : experiment.probes)
    work += ProbeWork(config, job.sample.context, scored, probe);
  return work;
}

double Seconds(const Work& work, const WorkerPlan& plan) {
  const Capacity& rates = plan.worker.capacity;
  return (work.products / rates.product_flops + work.attention / rates.attention_flops) /
         kEfficiency;
}

}  // namespace

Work Workload::OnOneWorker() const {
  Work work = prepare;
  for (const SpanLoad& span : spans) {
    work += span.reference;
    for (const Work& job : span.jobs) work += job;
  }
  return work;
}

Workload CountWork(const Experiment& experiment, const std::vector<JobKey>& jobs,
                   const ModelConfig& config) {
  Workload load{CalibrationWork(experiment, config) + MomentsWork(experiment, config)};
  std::map<SampleLabel, size_t> spans;
  // Cache each job's cost, which depends on the context length but not on which span it runs on.
  std::map<std::tuple<JobKind, int64_t, std::string>, Work> counted;
  for (const JobKey& job : jobs) {
    if (job.kind == JobKind::kPrepare) continue;
    const auto [span, new_span] = spans.try_emplace(job.sample, load.spans.size());
    if (new_span)
      load.spans.push_back({ReferenceWork(config, job.sample.context, experiment.spans.scored)});
    const auto [work, new_work] = counted.try_emplace({job.kind, job.sample.context, job.arm});
    if (new_work) work->second = JobWork(job, experiment, config);
    load.spans[span->second].jobs.push_back(work->second);
  }
  return load;
}

double ShareOut(const Workload& load, const std::vector<WorkerPlan*>& workers) {
  struct Busy {
    WorkerPlan* plan;
    double until = 0;
    std::optional<size_t> span;
  };
  WorkerPlan& preparer = *workers.front();
  preparer.jobs = 1;
  preparer.seconds = Seconds(load.prepare, preparer);
  std::vector<Busy> busy;
  busy.reserve(workers.size());
  for (WorkerPlan* plan : workers) busy.push_back({plan, preparer.seconds});

  std::vector<size_t> taken(load.spans.size());
  const auto has_jobs = [&](size_t span) { return taken[span] < load.spans[span].jobs.size(); };
  std::deque<size_t> ring;
  for (size_t span = 0; span < load.spans.size(); ++span) ring.push_back(span);
  while (true) {
    while (!ring.empty() && !has_jobs(ring.front())) ring.pop_front();
    if (ring.empty()) return std::ranges::max(busy, {}, &Busy::until).until;
    Busy& next = *std::ranges::min_element(busy, {}, &Busy::until);
    Work work;
    if (!next.span || !has_jobs(*next.span)) {
      next.span = ring.front();
      ring.pop_front();
      ring.push_back(*next.span);
      work = load.spans[*next.span].reference;
    }
    work += load.spans[*next.span].jobs[taken[*next.span]++];
    const double seconds = Seconds(work, *next.plan);
    next.until += seconds;
    next.plan->seconds += seconds;
    ++next.plan->jobs;
  }
}

}  // namespace kvlab
