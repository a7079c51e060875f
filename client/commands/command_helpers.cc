#include "client/commands/command_helpers.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "client/data/freeze.h"
#include "client/output/listings.h"
#include "client/output/phrases.h"
#include "common/base/spelling.h"
#include "common/reader/built_in.h"

namespace kvlab {

void Print(const std::string& data) {
  if (std::fwrite(data.data(), 1, data.size(), stdout) != data.size() || std::fflush(stdout) != 0) {
    Fail(ErrorKind::kUnavailable, "cannot write to standard output: {}", std::strerror(errno));
  }
}

std::string FindId(Coordinator& coordinator, std::string name) {
  const std::string lower = LowerAscii(name);
  if (lower != name && std::ranges::count(BuiltIns(), lower, &BuiltIn::name) > 0 &&
      std::ranges::count(coordinator.lab().ListExperiments(), name, &ExperimentSummary::name) ==
          0) {
    name = lower;
  }
  return std::to_string(coordinator.lab().GetExperiment(name).summary.id);
}

Coordinator& Resumed(Coordinator& coordinator) {
  try {
    coordinator.ResumeUnfinishedWork();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kUnavailable) throw;
    Say(fmt::format("kvctl: {}", error.what()));  // What is stored can still be read.
  }
  return coordinator;
}

void WarnOfIdleCards(Coordinator& coordinator, const ExperimentStatus& status, LiveView& view) {
  static bool asked = false;
  if (!status.summary.started_ms || std::exchange(asked, true)) return;
  for (const WorkerStatus& rig : coordinator.lab().ListWorkers()) {
    if (rig.online && !rig.worker.notice.empty()) view.Note(IdleCardLine(rig.worker));
  }
}

std::string PlainLine(const ExperimentStatus& status) {
  std::string line = Headline(status);
  const auto job = std::ranges::find(status.jobs, JobState::kRunning, &JobStatus::state);
  if (job == status.jobs.end() || !job->progress) return line;
  return fmt::format("{}; {}: {}", line, Describe(job->key), ProgressText(*job->progress));
}

PrepareJob FreezeWithProgress(const Draft& draft, const Options& options) {
  LiveView view;
  return Freeze(draft, options.server.empty(),
                [&](std::string_view file, int64_t done, int64_t total) {
                  const std::string line = fmt::format("downloading {}: {}", file, BytesText(done));
                  const double fraction =
                      total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0;
                  view.Show(fraction, {fmt::format("{}  {}", ProgressBar(fraction), line)}, line);
                });
}

std::vector<std::string> TextsToSend(const PrepareJob& job) {
  std::vector<std::string> texts{job.text};
  if (job.experiment.calibration) texts.push_back(job.calibration_text);
  return texts;
}

}  // namespace kvlab
