#pragma once

#include <functional>

#include "common/job/dump_part.h"
#include "common/job/executor.h"

namespace kvlab {

using SendPart = std::function<DumpReceipt(const DumpPart&)>;

// Runs a `kvctl dump` job, which saves keys and values, and sends its files a few MiB at a time. It
// waits if the client is slow or the coordinator is unreachable. It keeps calling `progress`
// meanwhile, so that the job does not count as stalled and can still be cancelled.
DumpResult RunAndSendDump(Executor& executor, const DumpJob& job, const SendPart& send,
                          const ProgressSink& progress);

}  // namespace kvlab
