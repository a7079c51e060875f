#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "common/job/dump_part.h"
#include "common/job/lease.h"

namespace kvlab {

// A worker's client of the JobQueue service in proto/kvlab/v1/service.proto. Each method may be
// called from any thread, and throws kUnavailable if the coordinator is unreachable.
class QueueClient {
 public:
  QueueClient(const std::string& address, WorkerIdentity worker);
  ~QueueClient();

  Offer LeaseJob(const std::optional<JobKey>& last_job, std::chrono::milliseconds wait);

  // Reports that a job is still running. Returns false if it was cancelled or has timed out.
  bool Heartbeat(int64_t attempt_id, const Progress& progress);

  // Sends a job's result. Returns the coordinator's reason for refusing it, or nothing if stored.
  std::optional<std::string> FinishJob(int64_t attempt_id, const Outcome& outcome);

  // Sends the next part of the files for `kvctl dump`. If the coordinator's buffer is full, it
  // waits briefly and may return kNoRoom. An empty part only asks whether there is room.
  DumpReceipt SendDump(int64_t attempt_id, const DumpPart& part);

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace kvlab
