#pragma once

#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"

// In latent attention, one cached vector (the latent) serves as both a key and a value, and
// attention's output is computed from it by a further projection. These checks refuse the features
// that assume separate keys and values.
namespace kvlab {

void CheckQuantizerFitsLatent(const CheckScope& scope, const Quantizer& quantizer);
void CheckEvictionFitsLatent(const CheckScope& scope, const Arm& arm);
// Refuses an experiment that has probes or asks for a dump.
void CheckTaskFitsLatent(const Experiment& experiment);

}  // namespace kvlab
