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

// Refuses an evaluation that has no arm and no probe. CheckExperiment() allows that, because such a
// file can still supply the model and the text for `kvctl search` or `kvctl dump`.
void CheckHasWork(const Experiment& experiment);

// Refuses an experiment whose arms or probes do not suit a model with these `caches`. The
// experiment must already have been through CheckExperiment() and ResolveLayers().
void CheckFitsCaches(const Experiment& experiment, const CacheShapes& caches);

// Checks a [quantizer.NAME] table by itself, without knowing whether it is for keys or values.
void CheckNamedQuantizer(std::string_view name, const Quantizer& quantizer);

// Whether the codec has tables that must be fitted on the calibration text.
bool NeedsCalibration(const Codec& codec);
// Whether it has tables that are fitted to statistics of attention. Those are gathered on the
// calibration text, or on a text of kvlab's own if the experiment has none.
bool NeedsMoments(const Codec& codec);

}  // namespace kvlab
