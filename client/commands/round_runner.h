#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/commands/live_view.h"
#include "client/commands/time_limit.h"
#include "client/connection/coordinator.h"
#include "client/search/trials.h"

namespace kvlab {

// Queues a search's rounds (batches of experiments that run together), and waits for them.
//
// Equal searches share their rounds. So a search that reaches its deadline withdraws its round
// rather than cancelling it, and any other search that waits for that round queues it again. If a
// user cancels or deletes a round, Run and Resume withdraw the rest and throw kCancelled.
class RoundRunner {
 public:
  RoundRunner(Coordinator& coordinator, SubmitOptions queueing, LiveView& view)
      : coordinator_(coordinator), queueing_(std::move(queueing)), view_(view) {}

  // Returns the reports once all experiments have finished, or have been withdrawn at `deadline`.
  // Listings show `hidden` experiments only with --rounds.
  std::vector<Report> Run(const std::string& stage, const std::vector<PrepareJob>& round,
                          bool hidden, Deadline deadline);

  // Like Run(), but it takes over an equal round that an earlier command queued. The idempotency
  // key is a hash of the experiment, the model and the engine. Throws SearchEnds at `deadline`.
  std::vector<Report> Resume(const std::string& stage, std::vector<PrepareJob> round,
                             const Report& prepared, Deadline deadline);

  // Estimates the workers' time for this many runs of the model, counting the reference's.
  Duration TimeFor(double passes) const;

  void SetHeadline(std::string line) { headline_ = std::move(line); }

 private:
  struct Queued {
    std::string id;
    std::optional<Report> report;  // It is set once the experiment is done or has failed.
  };

  // Makes the calls. If the coordinator is away, it tries again until `deadline`.
  void Call(const std::function<void()>& calls, Deadline deadline);
  // Submits `job` and returns the experiment's id. If an experiment has the idempotency key `key`
  // already, its failed and cancelled jobs run again instead.
  std::string Queue(const PrepareJob& job, std::string key, bool hidden, Deadline deadline);
  void Show(const std::string& stage, const ExperimentStatus& status);
  // Looks once at each experiment that has no report yet. Returns whether any still has none.
  bool Poll(const std::string& stage, std::vector<Queued>& round);
  void Withdraw(const std::vector<Queued>& round, Deadline deadline);
  // Returns once each experiment has its report or is withdrawn.
  void Wait(const std::string& stage, std::vector<Queued>& round, Deadline deadline);
  std::vector<Report> Finish(const std::string& stage, std::vector<Queued> round,
                             Deadline deadline);

  Coordinator& coordinator_;
  SubmitOptions queueing_;
  LiveView& view_;
  std::string headline_;     // It is shown above the progress of each round.
  double pass_seconds_ = 0;  // The mean time of a pass in the latest round that had any.
  int workers_ = 1;
};

}  // namespace kvlab
