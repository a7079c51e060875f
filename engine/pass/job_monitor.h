#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "common/job/executor.h"
#include "common/job/job.h"
#include "engine/backend/backend.h"

namespace kvlab {

// Measures one job's time and memory, and tells the sink how far it has come.
class JobMonitor {
 public:
  JobMonitor(Backend& backend, const ProgressSink& sink);

  // The stage takes the job from where the last one ended to the fraction `until`.
  void BeginStage(std::string name, double until);

  // `share` of the current stage is done. Throws if the job is cancelled.
  void Advance(double share);

  // Lets the sink cancel the job during long work that reports no progress.
  void KeepAlive() const { sink_(progress_); }

  void SetRunningFigures(const TokenFigures& tokens);

  // Counts the time so far as spent on the reference pass.
  void EndReference();

  Usage Finish(std::string tile_plan) const;

 private:
  double Seconds() const;

  Backend& backend_;
  const ProgressSink& sink_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double reference_seconds_ = 0;
  double stage_begin_ = 0;
  double stage_end_ = 0;
  Progress progress_;
};

}  // namespace kvlab
