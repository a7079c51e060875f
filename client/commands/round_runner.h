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
class RoundRunner {
 public:
  RoundRunner(Coordinator& coordinator, SubmitOptions queueing, LiveView& view)
      : coordinator_(coordinator), queueing_(std::move(queueing)), view_(view) {}

  // Returns the reports once all have finished, or once what is left at `deadline` is cancelled.
  std::vector<Report> Run(const std::string& stage, const std::vector<PrepareJob>& round,
                          Deadline deadline);

  // A RunRound. Each experiment is named by its contents and `prepared`'s model and engine, so one
  // that an earlier command queued is taken up rather than run again.
  std::vector<Report> Resume(const std::string& stage, std::vector<PrepareJob> round,
                             const Report& prepared, Deadline deadline);

  // How long so many passes, references among them, would take the workers.
  std::chrono::duration<double> TimeFor(double passes) const;

  void SetStanding(std::string line) { standing_ = std::move(line); }

 private:
  // Until `deadline`, it waits for a coordinator that went away.
  void Call(const std::function<void()>& calls, Deadline deadline);
  std::string Queue(const PrepareJob& job, bool resumes);
  std::vector<Report> Finish(const std::string& stage, const std::vector<PrepareJob>& round,
                             Deadline deadline, bool resumes);

  Coordinator& coordinator_;
  SubmitOptions queueing_;
  LiveView& view_;
  std::string standing_;
  double pass_seconds_ = 0;  // The mean of the latest round of passes.
  int workers_ = 1;
};

}  // namespace kvlab
