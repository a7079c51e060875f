#pragma once

#include <functional>

#include "common/job/dump_part.h"
#include "common/job/executor.h"

namespace kvlab {

// Offers a part to the coordinator, as QueueClient::SendDump does.
using SendPart = std::function<DumpReceipt(const DumpPart&)>;

// Runs a dump job and sends its files, a few MiB at a time. While the reader lags or the
// coordinator is away it waits, and repeats the job's last progress, so that the job does not count
// as stalled and can still be stopped.
DumpResult RunAndSendDump(Executor& executor, const DumpJob& job, const SendPart& send,
                          const ProgressSink& progress);

}  // namespace kvlab
