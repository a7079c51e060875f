#include <spdlog/spdlog.h>

#include <utility>

#include "server/coordinator/coordinator.h"

namespace kvlab {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kStatusInterval = 200ms;

}  // namespace

void Coordinator::Dump(const Experiment& experiment, const std::vector<std::string>& texts,
                       const SubmitOptions& options, bool remote,
                       const std::function<void(const DumpUpdate&)>& write) {
  if (!experiment.dump()) Refuse("the experiment asks for no dump");
  if (!options.idempotency_key.empty()) Refuse("a dump takes no idempotency key");
  const int64_t id = Submit(experiment, texts, options, remote).id;
  try {
    DumpRelay::Reader reader(dumps_, id);
    for (bool finished = false; !finished;) {
      ExperimentStatus status = GetStatus(std::to_string(id), Listing::kRunningAndFailedJobs);
      finished = status.summary.finished();
      // The worker sends all data before it finishes the job, so what is left is already queued.
      while (status.summary.state == ExperimentState::kDone) {
        std::optional<DumpPart> part = reader.Take(0ms);
        if (!part) break;
        write({.part = std::move(part)});
      }
      write({.status = std::move(status)});
      const auto due = std::chrono::steady_clock::now() + kStatusInterval;
      while (!finished && std::chrono::steady_clock::now() < due) {
        if (auto part = reader.Take(kStatusInterval / 4)) write({.part = std::move(part)});
      }
    }
  } catch (...) {
    AbandonDump(id);
    throw;
  }
}

void Coordinator::CancelUnreadDumps() {
  auto lock = Enter();
  const std::vector<int64_t> dumps = store_.UnfinishedDumps();
  lock.unlock();
  for (const int64_t id : dumps) AbandonDump(id);
}

void Coordinator::AbandonDump(int64_t id) {
  try {
    if (GetStatus(std::to_string(id)).summary.finished()) return;
    Cancel(std::to_string(id));
    spdlog::info("experiment {} is cancelled, since nothing receives its dump", id);
  } catch (const std::exception& error) {
    // The job lives on, but it fails once a worker finds no client to send its files to.
    spdlog::warn("experiment {}, a dump, could not be cancelled: {}", id, error.what());
  }
}

DumpReceipt Coordinator::SendDump(const std::string& worker_id, int64_t attempt_id, DumpPart part,
                                  std::chrono::milliseconds wait) {
  auto lock = Enter();
  const std::optional<RunningAttempt> held = store_.RunningAttemptOf(worker_id);
  lock.unlock();
  if (!held || held->id != attempt_id) return DumpReceipt::kNotHeld;
  if (held->job.key.kind != JobKind::kDump) Refuse("attempt {} is not a dump", attempt_id);
  return dumps_.Put(held->job.key.experiment_id, attempt_id, std::move(part), wait);
}

void Coordinator::GetTables(const std::string& experiment,
                            const std::function<void(const Table&)>& write) {
  const int64_t id = Find(experiment);
  for (size_t index = 0;; ++index) {
    auto lock = EnterAsClient();
    const std::optional<Prepared>& prepared = FrozenOf(id).prepared;
    if (!prepared) Refuse("experiment {} has no tables, since its prepare job is not done", id);
    if (index >= prepared->tables.size()) return;
    Table table = prepared->tables[index];
    lock.unlock();
    const std::vector<std::string> sharers = std::exchange(table.sharers, {});
    write(table);
    for (const std::string& sharer : sharers) {
      table.owner = sharer;
      write(table);
    }
  }
}

}  // namespace kvlab
