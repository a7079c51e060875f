#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduling/roster.h"

namespace kvlab {

// Which workers may run an experiment's queued jobs at this moment, and why none does. It looks at
// the other workers only where a job has had setbacks, or to explain.
class Placement {
 public:
  // It is about the jobs that run scripts if `scripts` is true, and else about the others.
  // `first_pause` is how long a job waits after its first strike.
  Placement(const OpenExperiment& experiment, bool scripts, const Roster& roster,
            const Clock& clock, std::chrono::milliseconds first_pause)
      : experiment_(experiment),
        scripts_(scripts),
        roster_(roster),
        clock_(clock),
        first_pause_(first_pause) {}

  // Whether the worker has the right device, engine and script trust, and has no recent Lack.
  bool Admits(const Candidate& worker) const;

  // Whether the job's pause is over, the worker has not declined it, and no other rig that
  // could run it has failed it less often.
  bool MayRetry(const TroubledJob& job, const WorkerIdentity& worker);

  // Whether every other suitable worker, online or awaited, has declined the experiment or job.
  bool IsLastResort(const TroubledJob& job, const WorkerIdentity& worker);

  // The failure to record, if there are suitable workers and all of them, online or awaited, have
  // declined the experiment (or the job).
  std::optional<Failure> DeclinedByAll();
  std::optional<Failure> DeclinedByAll(const TroubledJob& job);

  // Phrases that follow "waiting for". Empty if nothing but a free worker is needed.
  std::optional<std::string> Obstacle();
  std::optional<std::string> Obstacle(const TroubledJob& job);

 private:
  bool HasDevice(const WorkerIdentity& worker) const;
  bool HasEngine(const WorkerIdentity& worker) const;
  bool Suits(const WorkerIdentity& worker) const;
  const Lack* LackOf(const Candidate& worker) const;  // The latest, or null.
  int64_t PauseLeftMs(const TroubledJob& job) const;
  const std::vector<Candidate>& Candidates();

  // Whether the worker suits the experiment, and has declined neither it nor the job.
  bool IsAble(const Candidate& worker, const TroubledJob& job) const;
  // A phrase that follows "waiting for", if such a worker's rig is awaited.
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
