#pragma once

#include <string>

#include "common/job/lease.h"

namespace kvlab {

// A hash of all that decides the figures of `job` on `worker`: the whole job but for its names and
// timeouts, the kind of device with its precision, and the engine. A field that is added to the job
// counts unasked.
std::string ReuseKey(ArmJob job, const WorkerIdentity& worker);

}  // namespace kvlab
