#pragma once

#include <string>
#include <vector>

#include "common/job/lease.h"

namespace kvlab {

// Returns a hash for each arm and sample that `batch` runs. Jobs with equal hashes can share a
// result. A hash covers the worker's device type, precision and code version, and every field of
// the batch except names, timeouts and the other arms.
std::vector<std::string> ReuseKeys(ArmBatch batch, const WorkerIdentity& worker);

}  // namespace kvlab
