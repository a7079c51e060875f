#pragma once

#include <string>
#include <vector>

#include "common/job/lease.h"

namespace kvlab {

// A key for each result of `batch`, in their order. It is a hash of all that decides the result's
// figures on `worker`: the kind of device with its precision, the engine, and the whole batch but
// for its names, its timeouts and its other arms. A field that is added to the batch counts too.
std::vector<std::string> ReuseKeys(ArmBatch batch, const WorkerIdentity& worker);

}  // namespace kvlab
