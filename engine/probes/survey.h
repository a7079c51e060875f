#pragma once

#include <vector>

#include "common/job/job.h"
#include "engine/fit/job_scripts.h"

// A survey compares many arms cheaply, by the error that each causes in one layer's attention.
namespace kvlab {

int64_t SurveyBytes(const AttentionShape& shape, const std::vector<Arm>& arms);

// Reports the error of each of the job's arms in this layer. The layer's cache is not changed.
std::vector<ProbeFigure> SurveyLayer(const LayerView& layer, const ProbeJob& job,
                                     JobScripts& scripts);

}  // namespace kvlab
