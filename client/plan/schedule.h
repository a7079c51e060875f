#pragma once

#include <vector>

#include "client/plan/plan.h"

// Counts an experiment's floating-point operations, and estimates the time that they will take.
namespace kvlab {

// The fraction of its benchmarked FLOP/s that a worker achieves over a whole job. It is below 1
// because a job also spends time on decoding weights, normalizing, quantizing and scoring.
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

// Counts the operations in `jobs`, which must come from PlanJobs() after ResolveLayers().
Workload CountWork(const Experiment& experiment, const std::vector<JobKey>& jobs,
                   const ModelConfig& config);

// Simulates the coordinator's scheduling, and returns the seconds until the last job ends. A worker
// finishes one span's jobs before it starts another span. When all spans are taken, it joins
// another worker's span and computes that reference again. Sets each worker's `jobs` and `seconds`.
// `workers` must not be empty, and all must have measured speeds.
double ShareOut(const Workload& load, const std::vector<WorkerPlan*>& workers);

}  // namespace kvlab
