#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "common/job/executor.h"
#include "common/job/job.h"
#include "engine/backend/backend.h"

namespace kvlab {

// Measures one job's time and peak memory, and reports its progress to a callback.
class JobMonitor {
 public:
  JobMonitor(Backend& backend, const ProgressSink& sink);

  // Starts a stage that runs from the previous stage's end to the fraction `until` of the job.
  void BeginStage(std::string name, double until);

  // Reports that the fraction `share` of the current stage is done. Throws if the job is cancelled.
  void Advance(double share);

  // Throws if the job is cancelled. Call it during long work that has no progress to report.
  void KeepAlive() const { sink_(progress_); }

  void SetRunningFigures(const TokenFigures& tokens);

  // Marks the end of the reference pass. The time until now is reported as `reference_seconds`.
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
