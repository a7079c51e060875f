#pragma once

#include <vector>

#include "common/job/job.h"
#include "engine/fit/job_scripts.h"

// A cheap figure for many arms: what each does to one layer of the reference pass.
namespace kvlab {

// What SurveyLayer() takes from the job's arena.
int64_t SurveyBytes(const AttentionShape& shape, const std::vector<Arm>& arms, int layer);

// The figures of the job's arms. It leaves the layer's cache as it was.
std::vector<ProbeFigure> SurveyLayer(AttentionLayer& layer, const ProbeJob& job,
                                     JobScripts& scripts);

}  // namespace kvlab
