#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "server/scheduling/placement.h"

namespace kvlab {

struct Choice {
  Job job;
  SubmitOptions options;     // The options of the job's experiment.
  bool last_resort = false;  // It is a prepare job whose scripts no other rig could run.
};

// Decides which job a worker runs next. It keeps only hints, which a restart or a failed
// transaction may lose at no risk. One thread at a time.
class Scheduler {
 public:
  // Returns the range of samples that go through the model together with a job's sample. The
  // scheduler keeps them on one worker, as if they were one span.
  using PackFinder = std::function<EndRange(const JobKey&)>;

  Scheduler(Store& store, const Roster& roster, const Clock& clock,
            std::chrono::milliseconds first_pause, PackFinder pack_of)
      : store_(store),
        roster_(roster),
        clock_(clock),
        first_pause_(first_pause),
        pack_of_(std::move(pack_of)) {}

  // Takes the experiments by priority. Among equals, first comes a smoke run or a new experiment
  // with no job running; then that of `last_job`, while its span lasts, since a reference costs as
  // much as a job; then the one with the fewest jobs running, and the longest wait for its turn.
  std::optional<Choice> Choose(const Candidate& worker, const std::optional<JobKey>& last_job);

  // Fails the queued jobs that every worker has declined. It writes to the store.
  void FailDeclinedJobs();

  // Says what the status's queued jobs, and the experiment itself, wait for.
  void Explain(ExperimentStatus& status);

 private:
  struct Turn {
    int64_t number = 0;          // The value of `turn_count_` when it last got a worker.
    std::optional<JobKey> span;  // The last span on which a worker was started.
  };

  struct Placements {
    Placement plain;
    Placement scripted;

    Placement& of(const Job& job) { return job.runs_scripts ? scripted : plain; }
  };

  Placements PlacementsOf(const OpenExperiment& experiment) const;
  // Whether the experiment has scripts, and this worker is to get only the jobs that run none.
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
  std::vector<Turn> turns_;  // By experiment.
  int64_t turn_count_ = 0;
};

}  // namespace kvlab
