#pragma once

#include "engine/cache/arm_cache.h"
#include "engine/fit/job_scripts.h"

namespace kvlab {

// Turns the layer's cache into the arm's, with its tables and scripts. `arena` has ArmCacheBytes(),
// which the layer's queries then read.
CacheOutcome ApplyArm(const Arm& whole, const std::vector<Table>& tables, JobScripts& scripts,
                      AttentionLayer& layer, const Arena& arena);

}  // namespace kvlab
