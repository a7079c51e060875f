#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "server/scheduling/placement.h"

namespace kvlab {

struct Choice {
  Job job;
  SubmitOptions options;  // The options of the job's experiment.
  // Whether this is a prepare job with scripts that no other worker could run. See
  // PrepareJob::last_resort.
  bool last_resort = false;
};

// Decides which job a worker runs next. It remembers only two things, both used for taking turns:
// the order in which the experiments last got a worker and, for each experiment, the span that a
// worker was most recently sent to begin. Neither has to survive a restart or be rolled back with a
// transaction. This class is not thread-safe.
class Scheduler {
 public:
  // Short samples are batched into one pass of the model. This returns the range of samples in a
  // job's batch, which the scheduler keeps on one worker.
  using PackFinder = std::function<EndRange(const JobKey&)>;

  Scheduler(Store& store, const Roster& roster, const Clock& clock,
            std::chrono::milliseconds first_pause, PackFinder pack_of)
      : store_(store),
        roster_(roster),
        clock_(clock),
        first_pause_(first_pause),
        pack_of_(std::move(pack_of)) {}

  // Picks a job from the experiment with the highest priority. Ties go, in order, to: (1) an
  // experiment that has no job running, and is either a smoke test or has finished at most its
  // prepare job; (2) one with jobs left on the span of `last_job`, since the worker has already run
  // the reference on that span; (3) the one with the fewest jobs running; (4) the one that has
  // waited longest.
  std::optional<Choice> Choose(const Candidate& worker, const std::optional<JobKey>& last_job);

  // Marks as failed, in the store, the queued jobs that every worker has said it cannot run.
  void FailDeclinedJobs();

  // Sets `waiting_for`, a phrase such as "a free worker", in `status` and in its queued jobs.
  void Explain(ExperimentStatus& status);

 private:
  struct Turn {
    int64_t number = 0;          // `turn_count_` when the experiment last got a worker.
    std::optional<JobKey> span;  // The span on which OpenSpan() last started a worker.
  };

  struct Placements {
    Placement plain;
    Placement scripted;

    Placement& of(const Job& job) { return job.runs_scripts ? scripted : plain; }
  };

  Placements PlacementsOf(const OpenExperiment& experiment) const;
  // Whether the experiment has Python scripts that this worker may not or cannot run.
  bool SkipsScripts(const OpenExperiment& experiment, const Candidate& worker) const;
  std::optional<Job> ChooseWithin(const OpenExperiment& experiment, const Candidate& worker,
                                  const std::optional<Job>& on_own_span);
  bool IsLastResort(const OpenExperiment& experiment, const Job& job, const Candidate& worker);
  std::optional<Job> OpenSpan(int64_t id, bool skip_scripts);

  Store& store_;
  const Roster& roster_;
  const Clock& clock_;
  const std::chrono::milliseconds first_pause_;
  PackFinder pack_of_;
  std::vector<Turn> turns_;  // The index is the experiment's id.
  int64_t turn_count_ = 0;
};

}  // namespace kvlab
