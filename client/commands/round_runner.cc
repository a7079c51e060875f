#include "client/commands/round_runner.h"

#include <algorithm>
#include <random>
#include <thread>

#include "client/commands/command_helpers.h"
#include "common/base/hash.h"
#include "common/wire/encoding.h"

namespace kvlab {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

bool HasPassed(const Deadline& deadline) {
  return deadline && std::chrono::steady_clock::now() >= *deadline;
}

bool RanToItsEnd(const ExperimentSummary& summary) {
  return summary.state == ExperimentState::kDone || summary.state == ExperimentState::kFailed;
}

[[noreturn]] void StopSearch(std::string_view cause) {
  Fail(ErrorKind::kCancelled,
       "{}, so the search stops unfinished; without --fresh, the same command resumes it", cause);
}

void StopIfCancelled(const ExperimentSummary& summary) {
  if (summary.state == ExperimentState::kCancelled && !summary.withdrawn)
    StopSearch(Title(summary) + " was cancelled");
}

// Runs `calls`, which are RPCs about an experiment that the search has queued. A kBadInput error
// can only mean that somebody deleted the experiment, and it stops the search.
template <typename Calls>
auto StopIfDeleted(const Calls& calls) {
  try {
    return calls();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kBadInput) StopSearch(error.what());
    throw;
  }
}

std::string RandomKey() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace

void RoundRunner::Call(const std::function<void()>& calls, Deadline deadline) {
  bool said = false;
  coordinator_.WithRetries(
      calls,
      [&] {
        if (!std::exchange(said, true))
          view_.Note("the coordinator is unreachable; waiting for it to return");
      },
      deadline);
}

std::string RoundRunner::Queue(const PrepareJob& job, std::string key, bool hidden,
                               Deadline deadline) {
  SubmitOptions options = queueing_;
  options.search_round = hidden;
  options.idempotency_key = std::move(key);
  std::string id;
  const auto submit = [&] {
    LabClient& lab = coordinator_.lab();
    const ExperimentSummary summary = lab.Submit(job.experiment, TextsToSend(job), options);
    id = std::to_string(summary.id);
    if (summary.finished() && summary.state != ExperimentState::kDone)
      StopIfDeleted([&] { lab.Retry(id); });
  };
  Call(submit, deadline);
  return id;
}

void RoundRunner::Show(const std::string& stage, const ExperimentStatus& status) {
  coordinator_.EnsureWorker();
  workers_ = std::max(status.workers_online, 1);
  const std::string line = fmt::format("{}: {}", stage, PlainLine(status));
  view_.Show(status.fraction, {headline_, line}, line);
}

bool RoundRunner::Poll(const std::string& stage, std::vector<Queued>& round) {
  LabClient& lab = coordinator_.lab();
  bool waits = false;
  for (Queued& queued : round) {
    if (queued.report) continue;
    const ExperimentStatus status = StopIfDeleted([&] { return lab.GetBriefStatus(queued.id); });
    WarnOfIdleCards(coordinator_, status, view_);
    StopIfCancelled(status.summary);
    if (status.summary.withdrawn) StopIfDeleted([&] { lab.Retry(queued.id); });
    if (RanToItsEnd(status.summary)) {
      // Check the state again, since another search may just have retried the failed jobs.
      Report report = StopIfDeleted([&] { return lab.GetReport(queued.id); });
      if (RanToItsEnd(report.summary)) queued.report = std::move(report);
    }
    if (!queued.report && !std::exchange(waits, true)) Show(stage, status);
  }
  return waits;
}

void RoundRunner::Withdraw(const std::vector<Queued>& round, Deadline deadline) {
  for (const Queued& queued : round) {
    if (queued.report) continue;
    try {
      Call([&] { coordinator_.lab().Withdraw(queued.id); }, deadline);
    } catch (const Error& error) {
      // kBadInput means that the experiment was deleted, so it has no jobs left.
      if (error.kind() != ErrorKind::kBadInput) throw;
    }
  }
}

void RoundRunner::Wait(const std::string& stage, std::vector<Queued>& round, Deadline deadline) {
  try {
    for (bool waits = true;; std::this_thread::sleep_for(kPollInterval)) {
      Call([&] { waits = Poll(stage, round); }, deadline);
      if (!waits || HasPassed(deadline)) break;
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kCancelled) Withdraw(round, deadline);
    throw;
  }
  Withdraw(round, deadline);
}

std::vector<Report> RoundRunner::Finish(const std::string& stage, std::vector<Queued> round,
                                        Deadline deadline) {
  Wait(stage, round, deadline);
  std::vector<Report> reports;
  double seconds = 0;
  double passes = 0;
  for (Queued& queued : round) {
    const auto read = [&] { queued.report = coordinator_.lab().GetReport(queued.id); };
    if (!queued.report) StopIfDeleted([&] { Call(read, deadline); });
    const Report& report = reports.emplace_back(std::move(queued.report.value()));
    StopIfCancelled(report.summary);
    for (const SpanRow& row : report.spans) seconds += row.usage.seconds;
    passes += static_cast<double>(report.spans.size());
  }
  if (passes > 0) pass_seconds_ = std::max(pass_seconds_, seconds / passes);
  return reports;
}

std::vector<Report> RoundRunner::Run(const std::string& stage, const std::vector<PrepareJob>& round,
                                     bool hidden, Deadline deadline) {
  std::vector<Queued> queued;
  queued.reserve(round.size());
  for (const PrepareJob& job : round) queued.push_back({Queue(job, RandomKey(), hidden, deadline)});
  return Finish(stage, std::move(queued), deadline);
}

std::vector<Report> RoundRunner::Resume(const std::string& stage, std::vector<PrepareJob> round,
                                        const Report& prepared, Deadline deadline) {
  if (HasPassed(deadline)) throw SearchEnds();
  std::vector<Queued> queued;
  for (PrepareJob& job : round) {
    // An experiment is reused if this hash matches an earlier one's. With --fresh, the hash
    // includes an id that is unique to this command, so nothing matches.
    const std::string hash = Sha256(fmt::format(
        "{} {} {} {} {}", Sha256(Encode(job.experiment)), prepared.model.value().fingerprint,
        prepared.engine, queueing_.fresh ? prepared.summary.id : 0, queueing_.device));
    job.experiment.name = fmt::format("search-{}-{}", stage, hash.substr(0, 16));
    queued.push_back({Queue(job, fmt::format("{} {}", stage, hash), /*hidden=*/true, deadline)});
  }
  std::vector<Report> reports = Finish(stage, std::move(queued), deadline);
  for (const Report& report : reports) {
    const ExperimentSummary& summary = report.summary;
    if (!RanToItsEnd(summary)) throw SearchEnds();
    if (summary.failure && summary.failure->kind != ErrorKind::kBadInput) ThrowFailure(summary);
  }
  return reports;
}

Duration RoundRunner::TimeFor(double passes) const {
  return Duration(passes * pass_seconds_ / workers_);
}

}  // namespace kvlab
