#pragma once

#include "engine/cache/layer_cache.h"
#include "engine/fit/job_scripts.h"

namespace kvlab {

// Returns how `arm` compresses this layer's cache, including its fitted arrays and Python scripts.
// The arm must have been through ResolveLayers(), and all arguments must outlive the result.
CacheFormat FormatOf(const Arm& arm, const std::vector<Table>& tables, JobScripts& scripts,
                     const LayerView& layer);

// Returns the device memory needed to compress the cache of `layer` as `arm` specifies.
int64_t ArmCacheBytes(const AttentionShape& shape, const Arm& arm, int layer,
                      bool borrowed = false);

inline constexpr int64_t kMostCodedTogether = 1 << 20;

// Returns a block size, in tokens, such that the arm compresses each aligned block of this layer
// independently. Returns 0 if that size would be kMostCodedTogether or more, or if the arm needs
// the whole span, as it does with a Python quantizer, error feedback or `keep.attended`.
int64_t CodedTogether(const Arm& arm, int layer);

}  // namespace kvlab
