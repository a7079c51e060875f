#pragma once

#include <vector>

#include "common/job/job.h"
#include "engine/fit/job_scripts.h"

// A survey compares many arms cheaply, by the error that each causes in one layer's attention.
namespace kvlab {

// What SurveyLayer() takes from the job's arena.
int64_t SurveyBytes(const AttentionShape& shape, const std::vector<Arm>& arms);

// Tries each of the job's arms on a copy of the layer's exact cache.
std::vector<ProbeFigure> SurveyLayer(const LayerView& layer, const ProbeJob& job,
                                     JobScripts& scripts);

}  // namespace kvlab
