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

// A client of the coordinator's Lab service, which service.proto describes. A method throws
// kUnavailable if the coordinator is unreachable, and kBadInput if the coordinator refuses the
// request. A string argument `experiment` is an id, a name (for the latest run of that name), or ""
// for the latest experiment that was not queued by a search.
class LabClient {
 public:
  explicit LabClient(const std::string& address);
  ~LabClient();

  // Whether the coordinator answers within `timeout`. The call also restarts the timer after which
  // an idle coordinator exits.
  bool WaitUntilReady(std::chrono::milliseconds timeout);

  // `texts` holds the scored text and any calibration text. Each must have the hash that
  // `experiment` gives for it.
  ExperimentSummary Submit(const Experiment& experiment, const std::vector<std::string>& texts,
                           const SubmitOptions& options = {});

  std::vector<ExperimentSummary> ListExperiments();  // Oldest first, including those of searches.
  StoredExperiment GetExperiment(const std::string& experiment);
  std::vector<std::string> GetTexts(const std::string& experiment);
  ExperimentStatus GetStatus(const std::string& experiment);  // Lists every job.
  // Works like GetStatus(), but lists only the running and failed jobs.
  ExperimentStatus GetBriefStatus(const std::string& experiment);

  // Calls `show` a few times a second, with the running and failed jobs only, until the experiment
  // has finished. Returns the last status, which `show` has also seen. `show` may throw to stop.
  ExperimentStatus WatchStatus(const std::string& experiment,
                               const std::function<void(const ExperimentStatus&)>& show);

  Report GetReport(const std::string& experiment);
  // Passes `take` the per-token results of each finished span of `arms`, or of all arms if empty.
  void GetTokens(const std::string& experiment, const std::vector<std::string>& arms,
                 bool with_text, const std::function<void(SpanTokens)>& take);
  Change Retry(const std::string& experiment);
  Change Cancel(const std::string& experiment);
  Change Withdraw(const std::string& experiment);
  Deletion Delete(const std::vector<int64_t>& ids, bool rounds);
  DiskUse GetDiskUse();
  std::vector<WorkerStatus> ListWorkers();
  std::vector<WorkerStatus> Drain(const std::string& rig);

  // Passes `write` a consistent copy of the database in pieces. The copy is complete on return.
  void Backup(const std::function<void(std::string_view)>& write);

  // Submits an experiment that dumps queries, keys and values, and passes `receive` its status and
  // data until it finishes. If `receive` throws, the experiment is cancelled.
  void Dump(const Experiment& experiment, const std::vector<std::string>& texts,
            const SubmitOptions& options, const std::function<void(const DumpUpdate&)>& receive);
  void GetTables(const std::string& experiment, const std::function<void(const Table&)>& receive);

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace kvlab
