#pragma once

#include <string>
#include <string_view>

#include "common/base/error.h"
#include "common/experiment/cache_shape.h"
#include "common/experiment/experiment.h"

namespace kvlab {

// An error in an experiment that can be traced to one key of its file.
class ExperimentFault : public Error {
 public:
  ExperimentFault(std::string path, const std::string& message)
      : Error(ErrorKind::kBadInput, message), path_(std::move(path)) {}

  // Returns the path of the faulty key, such as "arm/3/values/keep/as/bits".
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Makes all the checks that need no model, including the limits in docs/reference/experiments.md.
// Like the other checks in this header, it throws an ExperimentFault if one fails.
void CheckExperiment(const Experiment& experiment);

// Refuses an ordinary experiment that has neither an arm nor a probe (a diagnostic measurement).
// CheckExperiment() allows such a file, since it can supply the model and the text for a search.
void CheckHasWork(const Experiment& experiment);

// Refuses an experiment whose settings do not suit a model with these `caches`. The experiment must
// already have been through CheckExperiment() and ResolveLayers().
void CheckFitsCaches(const Experiment& experiment, const CacheShapes& caches);

// Checks a [quantizer.NAME] table by itself, without knowing whether it is for keys or values.
void CheckNamedQuantizer(std::string_view name, const Quantizer& quantizer);

// Whether the quantizer has parameters, such as its levels, that must first be fitted on the
// experiment's calibration text.
bool NeedsCalibration(const Codec& codec);
// Whether the quantizer must be fitted to statistics of the uncompressed cache and of the attention
// that reads it. These moments are measured on the calibration text, or on a built-in text if the
// calibration text is absent or too short.
bool NeedsMoments(const Codec& codec);

}  // namespace kvlab
