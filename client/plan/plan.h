#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/fetch/progress.h"
#include "common/results/report.h"
#include "engine/architectures/config.h"
#include "engine/model/work.h"

// What `kvctl plan` knows of an experiment before it runs.
namespace kvlab {

// The length at which caches are sized besides the experiment's own.
inline constexpr int64_t kLongCacheTokens = 1'000'000;

struct PlannedModel {
  ModelConfig config;
  std::vector<std::string> warnings;
};

// The size of an arm's cache at one length. A member is empty if it depends on a script, or on a
// `match_bits` that cannot be met at this length.
struct CacheSize {
  std::optional<double> key_bits;
  std::optional<double> value_bits;
  std::optional<double> bits;
  std::optional<double> reading_bits;
  std::optional<double> gib;  // The cache's peak size, which `reading_bits` gives per value.
  std::optional<double> unquantized_gib;
  std::optional<int64_t> key_recent;  // The windows of the arm's own quantizers.
  std::optional<int64_t> value_recent;
};

struct ArmPlan {
  std::string arm;
  int64_t context = 0;
  bool scripted = false;
  CacheSize at_span;
  CacheSize at_length;  // The size at kLongCacheTokens tokens.
};

// What the experiment's largest job holds on one kind of device.
struct MemoryNeed {
  std::string device;  // The kind of device, such as "cuda bf16".
  int64_t full_speed_bytes = 0;
  int64_t least_bytes = 0;
  int64_t spilled_bytes = 0;  // Host memory that is needed besides `least_bytes`.
};

// How well a job fits in a worker's memory, from best to worst.
enum class Fit { kFullSpeed, kSmallerTiles, kSpilled, kTooSmall, kUnknown };

struct WorkerPlan {
  WorkerIdentity worker;
  Fit fit = Fit::kUnknown;
  std::string left_out;  // Why it gets no job; otherwise empty.
  int64_t jobs = 0;
  double seconds = 0;  // The time that its jobs take.
};

struct Plan {
  Experiment experiment;  // With its layers resolved if there is a `model`.
  std::vector<JobKey> jobs;
  std::optional<PlannedModel> model;
  std::vector<ArmPlan> arms;  // By context, then arm.
  std::vector<MemoryNeed> memory;
  std::optional<Work> work;  // The total on one worker. Several may repeat a reference pass.
  std::vector<WorkerPlan> workers;
  std::optional<double> seconds;
  std::vector<std::string> missing;  // What could not be worked out, and why.
  std::vector<std::string> warnings;
};

// Plans everything except the workers and the time. It reads or fetches the model's config.json,
// and refuses what a worker would refuse on seeing that file. Faults in the model's other files
// only give warnings. `sample_file` is the contents of the file of samples, if there is one.
Plan PlanExperiment(const Experiment& experiment, const DownloadProgress& progress = {},
                    std::string_view sample_file = "");

// Adds the workers and the time to a plan that has a model. `device` is the --device filter.
void PlanOnWorkers(const std::vector<WorkerStatus>& workers, const std::string& device, Plan& plan);

}  // namespace kvlab
