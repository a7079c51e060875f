#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduling/roster.h"

namespace kvlab {

// Decides which workers may run an experiment's queued jobs, and explains why a job is waiting.
class Placement {
 public:
  // `scripts` selects the jobs that this object decides about: those that run Python scripts, or
  // the rest. `first_pause` is how long a job waits to be retried after its first failure.
  Placement(const OpenExperiment& experiment, bool scripts, const Roster& roster,
            const Clock& clock, std::chrono::milliseconds first_pause)
      : experiment_(experiment),
        scripts_(scripts),
        roster_(roster),
        clock_(clock),
        first_pause_(first_pause) {}

  // Whether the worker has the right device and code version, may run the jobs' scripts, and has
  // not recently reported that it lacks something that they need, such as the model.
  bool Admits(const Candidate& worker) const;

  // Whether this worker may retry the failed job now. The pause after the failure must be over, the
  // worker must not have said that it cannot run the job, and no other rig that can run it may have
  // failed it less often.
  bool MayRetry(const TroubledJob& job, const WorkerIdentity& worker);

  // Whether no other worker could run the job, counting disconnected ones that may still return.
  bool IsLastResort(const TroubledJob& job, const WorkerIdentity& worker);

  // If every suitable worker, including the disconnected ones that may return, has reported that it
  // cannot run the experiment (or the job), these return one such report as the failure to record.
  std::optional<Failure> DeclinedByAll();
  std::optional<Failure> DeclinedByAll(const TroubledJob& job);

  // These describe what the experiment or the job is waiting for, such as "a worker with more
  // memory". They return nothing if it only needs a worker to become free.
  std::optional<std::string> Obstacle();
  std::optional<std::string> Obstacle(const TroubledJob& job);

 private:
  bool HasDevice(const WorkerIdentity& worker) const;
  bool HasEngine(const WorkerIdentity& worker) const;
  bool Suits(const WorkerIdentity& worker) const;
  // Returns the worker's latest report that it lacks something that these jobs need, or null.
  const Lack* LackOf(const Candidate& worker) const;
  int64_t PauseLeftMs(const TroubledJob& job) const;
  const std::vector<Candidate>& Candidates();

  // Whether the worker suits the experiment, and has not said that it cannot run `job`.
  bool IsAble(const Candidate& worker, const TroubledJob& job) const;
  // Returns a phrase such as "the rig X to return", if a recently disconnected rig could run `job`.
  std::optional<std::string> AwaitedRig(const TroubledJob& job) const;
  // Returns the online workers for which IsAble() is true.
  std::vector<WorkerIdentity> Able(const TroubledJob& job = {});

  const OpenExperiment& experiment_;
  const bool scripts_;
  const Roster& roster_;
  const Clock& clock_;
  const std::chrono::milliseconds first_pause_;
  std::optional<std::vector<Candidate>> candidates_;
};

}  // namespace kvlab
