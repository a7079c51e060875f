#pragma once

#include <string>
#include <vector>

#include "worker/eval/job_monitor.h"
#include "worker/eval/job_scripts.h"

namespace kvlab {

struct Fits {
  std::vector<Table> tables;
  std::vector<FailedFit> failures;
};

// Whether some table of the experiment is fitted on calibration text.
bool Calibrates(const Experiment& experiment, const ModelConfig& config);

// What a Fitter needs of the job's arena.
int64_t FitterBytes(const PassShape& shape, const Experiment& experiment);

// Gathers an experiment's tables, layer by layer: fitted by kvlab, fitted by scripts, or given.
class Fitter {
 public:
  Fitter(WeightSource& model, const PrepareJob& job, const std::string& python,
         JobMonitor& monitor);

  // `seen` is that layer in an unquantized pass over the calibration tokens. It may be null unless
  // the experiment Calibrates().
  void FitLayer(int layer, AttentionLayer* seen);

  Fits Finish();

 private:
  std::vector<Table> FitUse(int layer, AttentionLayer* seen, const CodecUse& use);
  void Add(const std::string& owner, const Table& table);
  bool HasFailed(const std::string& owner) const;

  WeightSource& model_;
  const Experiment& experiment_;
  bool last_resort_;
  JobMonitor& monitor_;
  std::vector<Script> fitting_scripts_;
  JobScripts scripts_;
  std::vector<float> output_basis_;  // Of the current layer, once a use has needed it.
  Fits fits_;
  int64_t table_bytes_ = 0;
};

}  // namespace kvlab
