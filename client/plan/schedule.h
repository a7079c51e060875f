#pragma once

#include <vector>

#include "client/plan/plan.h"

// An experiment's arithmetic, and how long workers take over it.
namespace kvlab {

// The share of its measured rates that a worker keeps up over whole jobs, which also decode
// weights, normalize, quantize and score.
inline constexpr double kEfficiency = 0.88;

// The work on one span: its reference pass, and the jobs that share that pass.
struct SpanLoad {
  Work reference;
  std::vector<Work> jobs;  // The work of each job, without the reference pass.
};

struct Workload {
  Work prepare;
  std::vector<SpanLoad> spans;

  Work OnOneWorker() const;
};

// Returns the work that `jobs` take. They come from PlanJobs(), after ResolveLayers().
Workload CountWork(const Experiment& experiment, const std::vector<JobKey>& jobs,
                   const ModelConfig& config);

// Hands out the jobs as the coordinator does: a worker keeps to its span, then takes the next one,
// and at the end helps with another's, computing the reference again. Sets the workers' `jobs` and
// `seconds`, and returns the seconds until the last job ends. There must be at least one worker,
// and all must have measured speeds.
double ShareOut(const Workload& load, const std::vector<WorkerPlan*>& workers);

}  // namespace kvlab
