#pragma once

#include "engine/cache/layer_cache.h"
#include "engine/fit/job_scripts.h"

namespace kvlab {

// The format that an arm gives a layer's cache, with its fitted tables and its scripts. The arm's
// layer rules must be resolved, and all arguments must outlive the format.
CacheFormat FormatOf(const Arm& arm, const std::vector<Table>& tables, JobScripts& scripts,
                     const LayerView& layer);

// What compressing a cache to that format needs of the job's arena.
int64_t ArmCacheBytes(const AttentionShape& shape, const Arm& arm, int layer);

inline constexpr int64_t kMostCodedTogether = 1 << 20;

// PassShape::coded_together for an arm. Scripts, ledgers and rankings need the whole span.
int64_t CodedTogether(const Arm& arm, int layer);

}  // namespace kvlab
