#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "common/job/executor.h"
#include "common/job/job.h"
#include "engine/backend/host_memory.h"
#include "engine/eval/pass_input.h"
#include "engine/fit/fitter.h"
#include "engine/model/decoder.h"
#include "engine/pass/job_monitor.h"
#include "engine/pass/workspace.h"

namespace kvlab {

struct RunnerOptions {
  int64_t memory_limit = 0;       // Device bytes; 0 for no limit but the device's own.
  std::optional<TilePlan> tiles;  // The largest to use, in place of the backend's choice.
  // Whether to reuse the shared prefix, to run the last layers on scored tokens only, and windowed
  // ones in stretches. Tests turn this off to show that it changes nothing.
  bool shortcuts = true;
  std::function<void(const CacheView&)> on_outcome;  // Told of each layer of an arm. Optional.
  std::string python = "python3";
  std::function<int64_t()> free_host_bytes = AvailableHostBytes;
};

// Runs one model's spans on one backend, keeping the last span's reference. A job that runs out of
// memory starts again with smaller tiles, its reference too.
class SpanRunner {
 public:
  // Refuses a model whose tensors do not match its configuration.
  SpanRunner(Backend& backend, WeightSource& model, const RunnerOptions& options);

  // The experiment's tables. It runs the calibration `tokens` if one of them needs that.
  Fits Fit(const PrepareJob& job, const std::vector<int32_t>& tokens, const ProgressSink& sink);

  BatchResult RunArms(const ArmBatch& batch, const ProgressSink& sink);
  ArmResult RunArm(const ArmJob& job, const ProgressSink& sink) {
    return RunArms({{job.span}, {job.arm}, job.tables, job.scripts}, sink).results.front();
  }

  DumpResult RunDump(const DumpJob& job, DumpSink& files, const ProgressSink& sink);

  // Makes the span's reference anew, and keeps it for the arms.
  ProbeResult RunProbes(const ProbeJob& job, const ProgressSink& sink);

  // `precise` is the same device in fp32, or null if this runner's backend is in fp32 already.
  NoiseResult MeasureNoise(const Span& span, Backend* precise, const ProgressSink& sink);

 private:
  struct Reference {
    std::vector<Span> samples;
    TilePlan tiles;
    std::optional<TokenRows> prefix;  // The residual stream before the first cache.
    OwnedMatrix hidden;               // [scored, hidden]
  };

  using JobBytes = decltype(PassShape::job_bytes);
  using CacheHook = decltype(LayerRun::on_cache);

  // Calls `job` with a workspace that fits the device, and again with a smaller one if it runs out
  // of memory. By then `reference_` is empty or is that of `input` at the workspace's tiles.
  void WithWorkspace(const PassInput& input, const JobMonitor& monitor, const JobBytes& job_bytes,
                     const std::function<void(Workspace&)>& job,
                     const decltype(PassShape::coded_together)& coded_together = {});
  // Fails with kOutOfMemory unless the host has room for what `shape` spills.
  void RequireHostMemory(const PassShape& shape) const;
  void EnsureReference(Workspace& workspace, const PassInput& input, JobMonitor& monitor);
  // Runs as the monitor's current stage.
  Reference MakeReference(Workspace& workspace, const PassInput& input, JobMonitor& monitor,
                          const CacheHook& on_cache) const;
  // Runs and scores the arms. Returns a result for each sequence, with its `usage` left empty.
  std::vector<ArmResult> Evaluate(Workspace& workspace, const PassInput& input, const ArmBatch& job,
                                  JobScripts& scripts, JobMonitor& monitor) const;
  // Runs a pass only for the sake of its callbacks, and so computes no output of its last layer.
  static void Visit(Workspace& workspace, const PassInput& input, LayerRun run);
  LayerRun Layers(const Workspace& workspace, int begin, int end, JobMonitor& monitor) const;
  int SharedLayers() const;
  // The mean KL from this runner's reference to another pass's final hidden states.
  double KlTo(const std::vector<float>& other, const Span& span, const ProgressSink& sink);

  Backend& backend_;
  WeightSource& model_;
  RunnerOptions options_;
  int64_t stored_weight_bytes_;
  std::optional<Reference> reference_;
};

}  // namespace kvlab
