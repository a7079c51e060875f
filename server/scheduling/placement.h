#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduling/roster.h"

namespace kvlab {

// Decides which workers may run an experiment's queued jobs at this moment, and explains why none
// does. It looks at other workers only for a job with failed or lost attempts, or to explain.
class Placement {
 public:
  // It covers the jobs that run scripts if `scripts` is true, and otherwise the other jobs.
  // `first_pause` is how long a job waits after the first failure that counts against it.
  Placement(const OpenExperiment& experiment, bool scripts, const Roster& roster,
            const Clock& clock, std::chrono::milliseconds first_pause)
      : experiment_(experiment),
        scripts_(scripts),
        roster_(roster),
        clock_(clock),
        first_pause_(first_pause) {}

  // Whether the worker has the right device and engine, may run any scripts, and has not recently
  // reported that it lacks something that the jobs need, such as the model.
  bool Admits(const Candidate& worker) const;

  // Whether the job's pause is over, the worker has not declined it, and no other rig that
  // could run it has failed it less often.
  bool MayRetry(const TroubledJob& job, const WorkerIdentity& worker);

  // Whether every other suitable worker has declined the experiment or the job. That includes the
  // workers that have fallen silent so recently that they may still return.
  bool IsLastResort(const TroubledJob& job, const WorkerIdentity& worker);

  // Returns the failure to record if there are suitable workers and all of them, even those that
  // are silent but may return, have declined the experiment (or the job).
  std::optional<Failure> DeclinedByAll();
  std::optional<Failure> DeclinedByAll(const TroubledJob& job);

  // These return what holds up the experiment or the job, as a phrase to follow "waiting for". The
  // result is empty if nothing but a free worker is needed.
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

  // Whether the worker suits the experiment, and has declined neither it nor the job.
  bool IsAble(const Candidate& worker, const TroubledJob& job) const;
  // If a silent worker that may still return could run the job, returns a phrase that names its
  // rig, to follow "waiting for".
  std::optional<std::string> AwaitedRig(const TroubledJob& job) const;
  // The online workers for which IsAble() holds.
  std::vector<WorkerIdentity> Able(const TroubledJob& job = {});

  const OpenExperiment& experiment_;
  const bool scripts_;
  const Roster& roster_;
  const Clock& clock_;
  const std::chrono::milliseconds first_pause_;
  std::optional<std::vector<Candidate>> candidates_;
};

}  // namespace kvlab
