#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/job/dump_part.h"
#include "common/results/report.h"
#include "common/results/tokens.h"

namespace kvlab {

// The Lab service in plain structs, so that its users need no gRPC header. service.proto describes
// each call. A method throws kUnavailable if the coordinator is away, and kBadInput if it refuses.
// `experiment` is an id, a name (for its latest run) or empty (for the latest experiment).
class LabClient {
 public:
  explicit LabClient(const std::string& address);
  ~LabClient();

  // Whether the coordinator answers within `timeout`. An answer also restarts its idle time.
  bool WaitUntilReady(std::chrono::milliseconds timeout);

  // `texts`: the contents of the text and of the calibration text, which hash to their `sha256`.
  ExperimentSummary Submit(const Experiment& experiment, const std::vector<std::string>& texts,
                           const SubmitOptions& options = {});

  std::vector<ExperimentSummary> ListExperiments();  // Oldest first, with searches' rounds.
  StoredExperiment GetExperiment(const std::string& experiment);
  std::vector<std::string> GetTexts(const std::string& experiment);  // As Submit() takes them.
  ExperimentStatus GetStatus(const std::string& experiment);         // With every job.
  ExperimentStatus GetBriefStatus(const std::string& experiment);  // Running and failed jobs only.

  // Calls `show` a few times a second, with the running and failed jobs only, until the experiment
  // has finished. Returns the last status, which `show` has also seen. `show` may throw to stop.
  ExperimentStatus WatchStatus(const std::string& experiment,
                               const std::function<void(const ExperimentStatus&)>& show);

  Report GetReport(const std::string& experiment);
  // Hands `take` each span that has run of those arms, or of all if `arms` is empty.
  void GetTokens(const std::string& experiment, const std::vector<std::string>& arms,
                 bool with_text, const std::function<void(SpanTokens)>& take);
  Change Retry(const std::string& experiment);
  Change Cancel(const std::string& experiment);
  Change Withdraw(const std::string& experiment);
  Deletion Delete(const std::vector<int64_t>& ids, bool rounds);
  DiskUse GetDiskUse();
  std::vector<WorkerStatus> ListWorkers();
  std::vector<WorkerStatus> Drain(const std::string& rig);

  // Hands `write` a consistent copy of the database, piece by piece. It is whole once this returns.
  void Backup(const std::function<void(std::string_view)>& write);

  // Submits a dump, and hands `receive` its status and its parts until it has finished. If
  // `receive` throws, the dump is cancelled.
  void Dump(const Experiment& experiment, const std::vector<std::string>& texts,
            const SubmitOptions& options, const std::function<void(const DumpUpdate&)>& receive);
  void GetTables(const std::string& experiment, const std::function<void(const Table&)>& receive);

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace kvlab
