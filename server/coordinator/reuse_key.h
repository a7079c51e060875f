#pragma once

#include <string>
#include <vector>

#include "common/job/lease.h"

namespace kvlab {

// Returns one hash for each result of `batch`, in order. Jobs with equal hashes can share a result.
// A hash covers the worker's device type, precision and engine, and every field of the batch except
// names, timeouts and the other arms.
std::vector<std::string> ReuseKeys(ArmBatch batch, const WorkerIdentity& worker);

}  // namespace kvlab
