#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "engine/checkpoint/weights.h"
#include "engine/fit/job_scripts.h"
#include "engine/fit/moments.h"
#include "engine/pass/job_monitor.h"

namespace kvlab {

struct Fits {
  std::vector<Table> tables;
  std::vector<FailedFit> failures;
  // True if a failing script forced Python to restart, so that another script lost the state that
  // it had kept from earlier layers. The caller must then fit again without the failed arms.
  bool disturbed = false;
};

// Whether the model must run on the calibration text to fit some quantizer of the experiment.
bool Calibrates(const Experiment& experiment, const ModelConfig& config);

int64_t FitterBytes(const AttentionShape& shape, const Experiment& experiment, int layer);

// Collects the arrays ("tables") that an experiment's quantizers need, such as levels and bases,
// one layer at a time. Each is fitted by kvlab or by a Python script, or read from a user's file.
class Fitter {
 public:
  // `moments` must cover MomentsNeeded(). `longest` is the length of the longest sample.
  Fitter(WeightSource& model, const PrepareJob& job, const Moments& moments, int64_t longest,
         std::string python, JobMonitor& monitor);

  // Collects one layer's tables. `seen` shows the layer during an uncompressed pass over the
  // calibration text. It may be null if Calibrates() is false for the experiment.
  void FitLayer(int layer, const LayerView* seen);

  Fits Finish();

 private:
  // Lists the calls that an arm makes to one script's `fit` with the same options, as (layer,
  // quantizer) pairs.
  using FitCalls = std::vector<std::pair<int, CodecUse>>;

  // Returns a number, the scope, that selects a loaded instance of the script's Python module. A
  // module can keep state between calls, so two arms share one only if they make identical calls.
  int ScopeOf(const CodecUse& use);
  const Arm* ArmOf(const std::string& owner) const;  // Returns null if `owner` is not an arm.
  std::vector<Table> FitUse(int layer, const LayerView* seen, const CodecUse& use, int scope);
  void Add(const std::string& owner, const Table& table);
  bool HasFailed(const std::string& owner) const;

  WeightSource& model_;
  const Experiment& experiment_;
  const Moments& moments_;
  int64_t longest_;
  bool last_resort_;
  JobMonitor& monitor_;
  std::string python_;
  std::optional<JobScripts> scripts_;  // Started late, so that only arms with scripts need Python.
  std::vector<FitCalls> scopes_;
  std::map<std::tuple<std::string, std::string, std::string>, int> scope_of_;  // Caches ScopeOf().
  // For each scope (see ScopeOf()), the value that `script_faults_` had when that scope was first
  // used.
  std::map<int, int> faults_before_;
  int script_faults_ = 0;
  std::vector<std::string> disturbed_;  // The arms whose scripts lost state when Python restarted.
  std::vector<float> output_basis_;     // Caches FitOutputBasis() for the current layer.
  Fits fits_;
  int64_t table_bytes_ = 0;
};

}  // namespace kvlab
