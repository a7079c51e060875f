#include "client/commands/round_runner.h"

#include <algorithm>

#include "client/commands/command_helpers.h"
#include "client/output/phrases.h"
#include "common/base/hash.h"
#include "common/wire/encoding.h"

namespace kvlab {
namespace {

bool HasPassed(const Deadline& deadline) {
  return deadline && std::chrono::steady_clock::now() >= *deadline;
}

}  // namespace

void RoundRunner::Call(const std::function<void()>& calls, Deadline deadline) {
  bool said = false;
  coordinator_.RideOut(
      calls,
      [&] {
        if (!std::exchange(said, true))
          view_.Note("the coordinator is away; waiting for it to return");
      },
      deadline);
}

std::string RoundRunner::Queue(const PrepareJob& job, bool resumes) {
  LabClient& lab = coordinator_.lab();
  if (resumes) {
    const std::vector<ExperimentSummary> all = lab.ListExperiments();
    const auto found = std::ranges::find(all, job.experiment.name, &ExperimentSummary::name);
    if (found != all.end()) {
      std::string id = std::to_string(found->id);
      if (found->finished() && found->state != ExperimentState::kDone) lab.Retry(id);
      return id;
    }
  }
  return std::to_string(lab.Submit(job.experiment, TextsToSend(job), queueing_).id);
}

std::vector<Report> RoundRunner::Finish(const std::string& stage,
                                        const std::vector<PrepareJob>& round, Deadline deadline,
                                        bool resumes) {
  std::vector<std::string> ids;
  for (const PrepareJob& job : round) Call([&] { ids.push_back(Queue(job, resumes)); }, deadline);
  const auto show = [&](const ExperimentStatus& status) {
    WarnOfIdleCards(coordinator_, status, view_);
    if (status.summary.finished()) return;
    if (HasPassed(deadline)) throw SearchEnds();
    coordinator_.EnsureWorker();
    workers_ = std::max(status.workers_online, 1);
    const std::string line = fmt::format("{}: {}", stage, PlainLine(status));
    view_.Show(status.fraction, {standing_, line}, line);
  };
  try {
    for (const std::string& id : ids)
      Call([&] { coordinator_.lab().WatchStatus(id, show); }, deadline);
  } catch (const SearchEnds&) {
    for (const std::string& id : ids) Call([&] { coordinator_.lab().Cancel(id); }, deadline);
  }
  std::vector<Report> reports;
  double seconds = 0;
  double passes = 0;
  for (const std::string& id : ids) {
    Call([&] { reports.push_back(coordinator_.lab().GetReport(id)); }, deadline);
    for (const SpanRow& row : reports.back().spans) seconds += row.usage.seconds;
    passes += static_cast<double>(reports.back().spans.size());
  }
  if (passes > 0) pass_seconds_ = seconds / passes;
  return reports;
}

std::vector<Report> RoundRunner::Run(const std::string& stage, const std::vector<PrepareJob>& round,
                                     Deadline deadline) {
  return Finish(stage, round, deadline, /*resumes=*/false);
}

std::vector<Report> RoundRunner::Resume(const std::string& stage, std::vector<PrepareJob> round,
                                        const Report& prepared, Deadline deadline) {
  if (HasPassed(deadline)) throw SearchEnds();
  for (PrepareJob& job : round) {
    // Under --fresh, only this command's own rounds count.
    const std::string hash = Sha256(fmt::format(
        "{} {} {} {} {}", Sha256(Encode(job.experiment)), prepared.model.value().fingerprint,
        prepared.engine, queueing_.fresh ? prepared.summary.id : 0, queueing_.device));
    job.experiment.name = fmt::format("search-{}-{}", stage, hash.substr(0, 16));
  }
  std::vector<Report> reports = Finish(stage, round, deadline, /*resumes=*/true);
  for (const Report& report : reports) {
    const ExperimentSummary& summary = report.summary;
    if (summary.jobs.cancelled > 0) throw SearchEnds();
    if (summary.failure && summary.failure->kind != ErrorKind::kBadInput) ThrowFailure(report);
  }
  return reports;
}

std::chrono::duration<double> RoundRunner::TimeFor(double passes) const {
  return std::chrono::duration<double>(passes * pass_seconds_ / workers_);
}

}  // namespace kvlab
