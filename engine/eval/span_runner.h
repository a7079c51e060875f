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
  int64_t memory_limit = 0;       // In bytes of device memory. 0 means all that is free.
  std::optional<TilePlan> tiles;  // If set, limits how many tokens and logits run at a time.
  // Enables three optimizations, which tests turn off to show that they do not change the results.
  // An arm reuses the reference's output of the first layers, if it leaves those unchanged. The
  // last layers run only on the scored tokens. And a layer with a sliding window processes the span
  // in short stretches, so that it holds the keys and values of only one stretch at a time.
  bool shortcuts = true;
  // If set, this is called with each layer's cache after an arm has compressed it.
  std::function<void(const CacheView&)> on_outcome;
  std::string python = "python3";
  std::function<int64_t()> free_host_bytes = AvailableHostBytes;
};

// Runs jobs for one model on one backend. It saves the latest span's reference for the next job,
// and leaves the weights on a GPU if they fit. If a job runs out of memory, it is retried first
// without keeping the weights on the GPU, and then with fewer tokens at a time. The latter also
// reruns the reference.
class SpanRunner {
 public:
  // Refuses a model whose tensors do not match its configuration.
  SpanRunner(Backend& backend, WeightSource& model, const RunnerOptions& options);

  // Runs the model on `passages` to measure the means and covariances that some quantizers are
  // fitted to, unless it has them from an earlier call with the same passages.
  void GatherMoments(const Experiment& experiment, const std::vector<Span>& passages,
                     const ProgressSink& sink);

  // Fits the quantizers' arrays, such as levels and bases, after GatherMoments(). It runs the model
  // on the calibration `tokens` if needed. `longest` is the length of the longest sample.
  Fits Fit(const PrepareJob& job, const std::vector<int32_t>& tokens, const ProgressSink& sink,
           int64_t longest = 0);

  BatchResult RunArms(const ArmBatch& batch, const ProgressSink& sink);
  ArmResult RunArm(const ArmJob& job, const ProgressSink& sink) {
    return RunArms({{job.span}, {job.arm}, job.tables, job.scripts}, sink).results.front();
  }

  DumpResult RunDump(const DumpJob& job, DumpSink& files, const ProgressSink& sink);

  // Takes diagnostic measurements during a new reference pass, which it saves for the span's arms.
  ProbeResult RunProbes(const ProbeJob& job, const ProgressSink& sink);

  // Measures the KL that floating-point rounding alone causes. It repeats the reference pass with
  // fewer tokens at a time, and again on `precise`, an fp32 backend on the same device. `precise`
  // is null if this runner's backend already uses fp32.
  NoiseResult MeasureNoise(const Span& span, Backend* precise, const ProgressSink& sink);

 private:
  struct Reference {
    std::vector<Span> samples;
    TilePlan tiles;
    // The exact residual stream before the layer `prefix_end`, from which an arm may start.
    std::optional<TokenRows> prefix;
    OwnedMatrix hidden;  // [scored, hidden]
    int prefix_end = 0;
  };

  using JobBytes = decltype(PassShape::job_bytes);
  using CacheHook = decltype(LayerRun::on_cache);

  // Calls `job` with a workspace that fits the device, retrying with a smaller one if memory runs
  // out. It first discards `reference_` unless that was made from `input` with the same TilePlan.
  void WithWorkspace(const PassInput& input, const JobMonitor& monitor, const JobBytes& job_bytes,
                     const std::function<void(Workspace&)>& job,
                     const decltype(PassShape::coded_together)& coded_together = {});
  // Fails with kOutOfMemory if the host lacks room for the buffers that `shape` moves off the GPU.
  void RequireHostMemory(const PassShape& shape) const;
  void EnsureReference(Workspace& workspace, const PassInput& input, JobMonitor& monitor);
  // Runs the uncompressed pass, and reports progress in the monitor's current stage.
  Reference MakeReference(Workspace& workspace, const PassInput& input, JobMonitor& monitor,
                          const CacheHook& on_cache) const;
  // Runs and scores the arms. Returns a result for each sequence, with its `usage` left empty.
  std::vector<ArmResult> Evaluate(Workspace& workspace, const PassInput& input, const ArmBatch& job,
                                  JobScripts& scripts, JobMonitor& monitor);
  // Returns the first layer that the arms must run. All earlier layers give the same output as in
  // the reference.
  int FirstLayerToRun(const Workspace& workspace, const ArmBatch& job) const;
  // Puts the reference's input to `layer` into the residual stream, and saves it for later arms.
  void ResumeAt(Workspace& workspace, const PassInput& input, int layer, JobMonitor& monitor);
  // Runs a pass only to trigger the callbacks in `run`, so the last layer's output is not computed.
  static void Visit(Workspace& workspace, const PassInput& input, LayerRun run);
  LayerRun Layers(const Workspace& workspace, int begin, int end, JobMonitor& monitor) const;
  int SharedLayers() const;
  int64_t Budget() const;  // The device memory that a job may use.
  // Whether the device has ample room for a Reference::prefix, beyond what DeviceBytes() counts.
  bool HasRoomForPrefix(const PassShape& shape) const;
  // Returns the mean KL between the predictions of this runner's reference and those of another
  // pass over `span`. `other` holds that pass's final hidden states.
  double KlTo(const std::vector<float>& other, const Span& span, const ProgressSink& sink);

  Backend& backend_;
  WeightSource& model_;
  RunnerOptions options_;
  WeightTally weights_;
  std::optional<ResidentWeights> resident_;  // Set while all the weights fit on a GPU.
  std::optional<Reference> reference_;
  std::vector<Span> moment_passages_;
  Moments moments_;
};

}  // namespace kvlab
