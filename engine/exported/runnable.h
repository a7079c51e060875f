#pragma once

#include "common/experiment/check_scope.h"
#include "engine/exported/cache_file.h"

namespace kvlab {

// Refuses a layer whose settings are invalid, or are valid but cannot run in a packed cache. The
// message starts with the label of `scope`, and names the setting. `layer.fitted` is not checked.
void CheckRunnable(const CheckScope& scope, const ExportedLayer& layer);

// Returns the reason why a packed cache cannot run the arm, or "" if it can. The arm must have been
// through ResolveLayers() and ResolveArm().
std::string WhyNotRunnable(const Arm& arm, const CacheShapes& caches);

}  // namespace kvlab
