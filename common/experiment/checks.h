#pragma once

#include <string>
#include <string_view>

#include "common/base/error.h"
#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"

namespace kvlab {

// Bad input that one key of an experiment is to blame for.
class ExperimentFault : public Error {
 public:
  ExperimentFault(std::string path, const std::string& message)
      : Error(ErrorKind::kBadInput, message), path_(std::move(path)) {}

  // The key, spelt as in the file with `like` resolved: "arm/3/values/keep/as/bits".
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Refuses an experiment that has no meaning, whatever the model, or that is past a limit of
// docs/reference/experiments.md. Like the other checks, it throws an ExperimentFault.
void CheckExperiment(const Experiment& experiment);

// Refuses an evaluation with no arm and no probe. A search or a dump may start from such a file.
void CheckHasWork(const Experiment& experiment);

// Refuses a checked experiment whose quantizers or probes have no meaning on such a model. Its
// layers must be resolved.
void CheckFitsCaches(const Experiment& experiment, const CacheShapes& caches);

// Checks a named quantizer before it is known what will use it. Paths start "quantizer/NAME".
void CheckNamedQuantizer(std::string_view name, const Quantizer& quantizer);

// Whether the codec is fitted on calibration text. The output basis needs only the weights.
bool NeedsCalibration(const Codec& codec);

}  // namespace kvlab
