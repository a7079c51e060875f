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
  // It speaks of the jobs that run scripts, or of the others. `first_pause` follows a job's first
  // strike.
  Placement(const OpenExperiment& experiment, bool scripts, const Roster& roster,
            const Clock& clock, std::chrono::milliseconds first_pause)
      : experiment_(experiment),
        scripts_(scripts),
        roster_(roster),
        clock_(clock),
        first_pause_(first_pause) {}

  // It has the device, the engine and the trust, and has not lately said that it lacks anything.
  bool Admits(const Candidate& worker) const;

  // The job's pause is over, the worker has not declined it, and no other rig that
  // could run it has failed it less often.
  bool MayRetry(const TroubledJob& job, const WorkerIdentity& worker);

  // No other worker, present or awaited, suits the experiment and has yet to decline it or the job.
  bool IsLastResort(const TroubledJob& job, const WorkerIdentity& worker);

  // What to fail with, if workers suit the experiment and all of them have declined it, or the job,
  // and none that has not is awaited.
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

  // It suits the experiment, and has declined neither it nor the job.
  bool IsAble(const Candidate& worker, const TroubledJob& job) const;
  // A phrase that follows "waiting for", if such a worker's rig is awaited.
  std::optional<std::string> AwaitedRig(const TroubledJob& job) const;
  // Those that are present.
  std::vector<WorkerIdentity> Able(const TroubledJob& job = {});

  const OpenExperiment& experiment_;
  const bool scripts_;
  const Roster& roster_;
  const Clock& clock_;
  const std::chrono::milliseconds first_pause_;
  std::optional<std::vector<Candidate>> candidates_;
};

}  // namespace kvlab
