#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "engine/checkpoint/weights.h"
#include "engine/fit/job_scripts.h"
#include "engine/pass/job_monitor.h"

namespace kvlab {

struct Fits {
  std::vector<Table> tables;
  std::vector<FailedFit> failures;
  // One script's failure restarted Python, so another script lost the state that its `fit` had kept
  // from earlier layers. The caller must fit again without the arms that failed.
  bool disturbed = false;
};

// Whether some table of the experiment is fitted on calibration text.
bool Calibrates(const Experiment& experiment, const ModelConfig& config);

// What a Fitter needs of the job's arena.
int64_t FitterBytes(const AttentionShape& shape, const Experiment& experiment, int layer);

// Gathers an experiment's tables, layer by layer: fitted by kvlab, fitted by scripts, or given.
class Fitter {
 public:
  Fitter(WeightSource& model, const PrepareJob& job, std::string python, JobMonitor& monitor);

  // `seen` is that layer in an unquantized pass over the calibration tokens. It may be null unless
  // Calibrates() is true.
  void FitLayer(int layer, const LayerView* seen);

  Fits Finish();

 private:
  // The layers and uses for which an arm calls `fit` of one script with one set of options.
  using FitCalls = std::vector<std::pair<int, CodecUse>>;

  // Arms share a script's module only if they make the same calls of it, so that what it keeps
  // between calls does not depend on the other arms.
  int ScopeOf(const CodecUse& use);
  const Arm* ArmOf(const std::string& owner) const;  // Null for a probe.
  std::vector<Table> FitUse(int layer, const LayerView* seen, const CodecUse& use, int scope);
  void Add(const std::string& owner, const Table& table);
  bool HasFailed(const std::string& owner) const;

  WeightSource& model_;
  const Experiment& experiment_;
  bool last_resort_;
  JobMonitor& monitor_;
  std::string python_;
  std::optional<JobScripts> scripts_;  // Started late, so that only arms with scripts need Python.
  std::vector<FitCalls> scopes_;
  std::map<std::tuple<std::string, std::string, std::string>, int> scope_of_;  // Caches ScopeOf().
  std::map<int, int> faults_before_;  // `script_faults_` at each scope's first call.
  int script_faults_ = 0;
  std::vector<std::string> disturbed_;  // The owners whose scripts lost their state.
  std::vector<float> output_basis_;     // The current layer's, computed on first use.
  Fits fits_;
  int64_t table_bytes_ = 0;
};

}  // namespace kvlab
