#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/plan/card_plan.h"
#include "common/fetch/progress.h"
#include "common/results/report.h"
#include "engine/architectures/config.h"
#include "engine/model/work.h"
#include "engine/pass/resident_weights.h"

namespace kvlab {

// A plan gives each cache's size at this many tokens, as well as at the experiment's own length.
inline constexpr int64_t kLongCacheTokens = 1'000'000;

struct PlannedModel {
  ModelConfig config;
  std::vector<std::string> warnings;
  Weights format = Weights::kNative;
  // What the weights take on a GPU. It is unknown for a quantized model whose files are not here.
  std::optional<WeightTally> weights;
};

// The size of an arm's cache at one length. A member is empty if only running a Python script would
// tell, or if the arm cannot be made as small as the arm that its `match_bits` setting names.
struct CacheSize {
  std::optional<double> key_bits;
  std::optional<double> value_bits;
  std::optional<double> bits;
  std::optional<double> reading_bits;
  std::optional<double> gib;  // The cache's peak size.
  std::optional<double> unquantized_gib;
  std::optional<int64_t> key_recent;  // How many recent keys stay at high precision.
  std::optional<int64_t> value_recent;
};

struct ArmPlan {
  std::string arm;
  int64_t context = 0;
  bool scripted = false;
  CacheSize at_span;
  CacheSize at_length;  // The size at kLongCacheTokens tokens.
};

// The memory that the experiment's largest job needs on one kind of device.
struct MemoryNeed {
  std::string device;  // The kind of device, such as "cuda bf16".
  int64_t full_speed_bytes = 0;
  int64_t least_bytes = 0;
  int64_t spilled_bytes = 0;                  // Host memory that is needed besides `least_bytes`.
  std::optional<int64_t> with_weights_bytes;  // With this much, a GPU also keeps the weights.
};

// How well a job fits in a worker's memory, from best to worst.
enum class Fit { kFullSpeed, kSmallerTiles, kSpilled, kTooSmall, kUnknown };

struct WorkerPlan {
  WorkerIdentity worker;
  Fit fit = Fit::kUnknown;
  std::string left_out;  // Why the worker would get no job, or empty if it can be used.
  int64_t jobs = 0;
  double seconds = 0;
  std::optional<bool> keeps_weights;  // Whether a GPU has room for the weights in every job.
};

struct Plan {
  Experiment experiment;  // ResolveLayers() has been applied if `model` is set.
  std::vector<JobKey> jobs;
  std::optional<PlannedModel> model;
  std::vector<ArmPlan> arms;  // One entry for each context length and arm.
  std::vector<MemoryNeed> memory;
  std::optional<Work> work;  // The total arithmetic, if one worker ran every job.
  std::vector<WorkerPlan> workers;
  std::optional<double> seconds;
  std::optional<CardPlan> card;
  std::vector<std::string> missing;  // What could not be worked out, and why.
  std::vector<std::string> warnings;
};

// Fills in all of the plan except `workers`, `seconds` and `card`. It reads or fetches the model's
// config.json, and refuses what a worker would refuse on seeing that file. Faults in the model's
// other files only give warnings. `sample_file` is the contents of the file of samples, if any.
Plan PlanExperiment(const Experiment& experiment, const DownloadProgress& progress = {},
                    std::string_view sample_file = "");

// Fills in `plan.workers`, and also `plan.seconds` if some worker can run the experiment.
// `plan.model` must be set. `device` is the --device filter.
void PlanOnWorkers(const std::vector<WorkerStatus>& workers, const std::string& device, Plan& plan);

}  // namespace kvlab
