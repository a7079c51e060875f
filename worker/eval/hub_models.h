#pragma once

#include "worker/eval/engine.h"

namespace kvlab {

// The ModelFinder of a worker: a folder, or a download from the Hub, with its fingerprint.
// Files that are missing or cannot be fetched are kNotHere.
FoundModel FindModelOrFetch(const ModelSpec& spec, const ProgressSink& sink);

}  // namespace kvlab
