#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "common/job/dump_part.h"
#include "common/job/lease.h"

namespace kvlab {

// One worker's calls to the JobQueue service of proto/kvlab/v1/service.proto, in plain structs.
// Each method may be called from any thread, and throws kUnavailable if the coordinator is away.
class QueueClient {
 public:
  QueueClient(const std::string& address, WorkerIdentity worker);
  ~QueueClient();

  Offer LeaseJob(const std::optional<JobKey>& last_job, std::chrono::milliseconds wait);

  // Renews the attempt's lease, and returns whether the attempt is still this worker's.
  bool Heartbeat(int64_t attempt_id, const Progress& progress);

  // Returns why the outcome was refused, or nothing if it is stored.
  std::optional<std::string> FinishJob(int64_t attempt_id, const Outcome& outcome);

  // Offers a part of a dump to the coordinator, which waits a moment for room to hold it. Returns
  // whether it was taken. An empty part only asks whether there is room.
  DumpReceipt SendDump(int64_t attempt_id, const DumpPart& part);

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace kvlab
