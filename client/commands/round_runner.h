#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "client/commands/live_view.h"
#include "client/connection/coordinator.h"
#include "client/search/trials.h"

namespace kvlab {

using Deadline = std::optional<std::chrono::steady_clock::time_point>;

// Puts a search's rounds through the queue.
//
// Equal searches share their rounds. So a search that reaches its deadline withdraws its round
// rather than cancelling it, and any other search that waits for that round queues it again. If a
// user cancels or deletes a round, Run and Resume withdraw the rest and throw kCancelled.
class RoundRunner {
 public:
  RoundRunner(Coordinator& coordinator, SubmitOptions queueing, LiveView& view)
      : coordinator_(coordinator), queueing_(std::move(queueing)), view_(view) {}

  // Returns the reports once all have finished, or once what is left at `deadline` is withdrawn.
  // Users see the experiments of the stage "report". Those of other stages are hidden as rounds.
  std::vector<Report> Run(const std::string& stage, const std::vector<PrepareJob>& round,
                          Deadline deadline);

  // A RunRound. Each experiment's idempotency key is a hash of its contents and of `prepared`'s
  // model and engine, so one that another command queued is taken up rather than run again.
  std::vector<Report> Resume(const std::string& stage, std::vector<PrepareJob> round,
                             const Report& prepared, Deadline deadline);

  // How long so many passes, references among them, would take the workers.
  std::chrono::duration<double> TimeFor(double passes) const;

  void SetStanding(std::string line) { standing_ = std::move(line); }

 private:
  struct Queued {
    std::string id;
    std::optional<Report> report;  // Once it is done or has failed.
  };

  // Until `deadline`, it waits for a coordinator that went away.
  void Call(const std::function<void()>& calls, Deadline deadline);
  // Returns the id. What failed or was cancelled of an earlier experiment with `key` runs again.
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
  std::string standing_;
  double pass_seconds_ = 0;  // The mean of the latest round of passes.
  int workers_ = 1;
};

}  // namespace kvlab
