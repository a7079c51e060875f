#include "engine/pass/job_monitor.h"

#include <cmath>
#include <utility>

#include "common/results/figures.h"
#include "engine/backend/host_memory.h"

namespace kvlab {

JobMonitor::JobMonitor(Backend& backend, const ProgressSink& sink)
    : backend_(backend), sink_(sink) {
  backend.meter().ResetPeak();
  ResetPeakResidentBytes();
}

void JobMonitor::BeginStage(std::string name, double until) {
  progress_.stage = std::move(name);
  stage_begin_ = stage_end_ < until ? stage_end_ : 0;
  stage_end_ = until;
  Advance(0);
}

void JobMonitor::Advance(double share) {
  progress_.fraction = std::lerp(stage_begin_, stage_end_, share);
  progress_.peak_device_bytes = backend_.meter().peak();
  progress_.peak_host_bytes = PeakResidentBytes();
  sink_(progress_);
}

void JobMonitor::SetRunningFigures(const TokenFigures& tokens) {
  const SpanFigures figures = Summarize(tokens);
  progress_.scored_tokens = std::ssize(tokens.kl);
  progress_.mean_kl = figures.mean_kl;
  progress_.top1 = figures.top1;
}

void JobMonitor::EndReference() { reference_seconds_ = Seconds(); }

Usage JobMonitor::Finish(std::string tile_plan) const {
  return {.seconds = Seconds() - reference_seconds_,
          .reference_seconds = reference_seconds_,
          .peak_device_bytes = backend_.meter().peak(),
          .peak_host_bytes = PeakResidentBytes(),
          .tile_plan = std::move(tile_plan)};
}

double JobMonitor::Seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace kvlab
