#include "worker/loop/job_loop.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <utility>

#include "common/base/spelling.h"
#include "common/job/scripts.h"
#include "common/wire/credentials.h"
#include "common/wire/queue_client.h"
#include "worker/loop/dump_sender.h"
#include "worker/loop/heartbeat.h"
#include "worker/loop/pause.h"

namespace kvlab {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

std::string RandomId() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}{:08x}", device(), device(), device());
}

ScriptTrust Trust(const LoopOptions& options) {
  if (options.allow_scripts) return ScriptTrust::kAll;
  return options.remote_server ? ScriptTrust::kNone : ScriptTrust::kLocal;
}

// Runs a batch of jobs together. If bad input fails the batch, this reruns the jobs one at a time
// and returns the results up to the bad job, which stays queued and fails when its own turn comes.
BatchResult RunBatch(Executor& executor, const ArmBatch& batch, const ProgressSink& sink) {
  try {
    return executor.RunArms(batch, sink);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput || batch.samples.size() * batch.arms.size() == 1)
      throw;
  }
  BatchResult done;
  try {
    for (const Arm& arm : batch.arms) {
      for (size_t i = batch.first; i < batch.samples.size(); ++i) {
        const ArmBatch alone{{batch.samples[i]}, {arm}, batch.tables, batch.scripts};
        done.results.push_back(executor.RunArms(alone, sink).results.at(0));
      }
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput || done.results.empty()) throw;
  }
  return done;
}

Outcome Execute(Executor& executor, const Lease& lease, const LoopOptions& options,
                const SendPart& send, const ProgressSink& sink) try {
  const JobInput& input = lease.input;
  if (RunsScripts(input) && !MayRunScripts(Trust(options), lease.restricted)) {
    Fail(ErrorKind::kNotHere,
         "this worker runs scripts from other machines only with --allow-scripts");
  }
  if (lease.restricted || options.remote_server) options.model_roots.Admit(input);
  if (const auto* job = std::get_if<PrepareJob>(&input)) return executor.Prepare(*job, sink);
  if (const auto* batch = std::get_if<ArmBatch>(&input)) return RunBatch(executor, *batch, sink);
  if (const auto* job = std::get_if<ProbeJob>(&input)) return executor.RunProbes(*job, sink);
  if (const auto* span = std::get_if<Span>(&input)) return executor.MeasureNoise(*span, sink);
  return RunAndSendDump(executor, std::get<DumpJob>(input), send, sink);
} catch (const Error& error) {
  return Failure{error.kind(), error.what(), error.detail()};
} catch (const std::bad_alloc&) {
  return Failure{ErrorKind::kOutOfMemory, "the worker ran out of memory"};
} catch (const std::exception& error) {
  return Failure{ErrorKind::kInternal, error.what()};
} catch (...) {
  return Failure{ErrorKind::kInternal, "the job threw an exception of an unknown type"};
}

class DownloadLog {
 public:
  void Note(const Progress& progress) {
    if (!progress.stage.starts_with("download")) return;
    const std::pair step(progress.stage, static_cast<int>(progress.fraction * 10));
    if (std::exchange(last_, step) != step) spdlog::info("{}: {}%", step.first, step.second * 10);
  }

 private:
  std::pair<std::string, int> last_;
};

class JobLoop {
 public:
  JobLoop(Executor& executor, const LoopOptions& options, std::stop_token stop)
      : executor_(executor),
        options_(options),
        stop_(std::move(stop)),
        queue_(options.server, {RandomId(), options.name, executor.DeviceName(), options.engine,
                                Trust(options), options.capacity, options.notice}) {}

  LoopEnd Run() {
    while (const std::optional<Lease> lease = NextLease()) {
      if (!RunJob(*lease) && executor_.DeviceLost()) return LoopEnd::kDeviceLost;
    }
    return LoopEnd::kFinished;
  }

 private:
  // Waits for the next job. Returns nothing when it is time for the worker to leave.
  std::optional<Lease> NextLease() {
    const auto since = steady_clock::now();
    while (!stop_.stop_requested()) {
      if (last_job_ && steady_clock::now() - since >= options_.release_after) ReleaseDevice();
      try {
        // After a failed call, ask for an immediate answer, to notice a reconnection at once.
        const milliseconds wait = answered_ && !faulty_ ? options_.lease_wait : milliseconds(0);
        Offer offer = queue_.LeaseJob(last_job_, std::min(wait, Patience(since)));
        NoteAnswer();
        if (offer.lease) return std::move(offer.lease);
        if (offer.drain) {
          spdlog::info("drained; leaving");
          break;
        }
      } catch (const AccessDenied&) {
        throw;
      } catch (const Error& error) {
        if (!answered_ && Patience(since).count() == 0) throw;
        NoteFault(error);
      }
      if (answered_ && Patience(since).count() == 0) {
        spdlog::info("idle; leaving");
        break;
      }
    }
    return std::nullopt;
  }

  // Runs the job and sends its outcome to the coordinator. Returns false if the job failed.
  bool RunJob(const Lease& lease) {
    const std::string label =
        fmt::format("experiment {}, {}", lease.job.experiment_id, Printable(Describe(lease.job)));
    spdlog::info("{}: started", label);
    const auto start = steady_clock::now();
    Heartbeat heartbeat(queue_, lease);  // It keeps the job ours until the outcome is delivered.
    last_job_ = lease.job;
    std::optional<Outcome> outcome = Compute(lease, heartbeat);
    const std::chrono::duration<double> took = steady_clock::now() - start;

    if (!outcome) return true;
    if (heartbeat.lost()) {
      spdlog::warn("{}: stopped, since it is no longer this worker's", label);
      ReleaseDevice();
    } else if (const auto refusal = Deliver(lease, *outcome)) {
      spdlog::warn("{}: not stored: {}", label, Printable(*refusal));
      ReleaseDevice();
    } else if (const auto* failure = std::get_if<Failure>(&*outcome)) {
      spdlog::warn("{}: failed: {:?}", label, failure->message);
    } else {
      spdlog::info("{}: done in {:.1f} s", label, took.count());
    }
    return !std::holds_alternative<Failure>(*outcome);
  }

  // Returns the job's outcome, or nothing if the worker was told to stop and gave the job back.
  std::optional<Outcome> Compute(const Lease& lease, Heartbeat& heartbeat) {
    std::atomic<bool> handed_back = false;
    DownloadLog downloads;
    const ProgressSink sink = [&](const Progress& progress) {
      if (heartbeat.lost() || handed_back) {
        Fail(ErrorKind::kCancelled, "the job is no longer wanted");
      }
      heartbeat.Publish(progress);
      downloads.Note(progress);
    };
    const SendPart send = std::bind_front(&QueueClient::SendDump, &queue_, lease.attempt_id);
    const auto start = steady_clock::now();
    std::optional<Outcome> outcome;
    {
      // The callback runs on the thread that requests the stop, so the job is given back at once.
      const std::stop_callback on_stop(stop_, [&] {
        handed_back = true;
        HandBack(lease);
      });
      if (!handed_back) outcome = Execute(executor_, lease, options_, send, sink);
    }
    if (options_.after_job) options_.after_job(lease.job, steady_clock::now() - start);
    if (handed_back) outcome.reset();
    return outcome;
  }

  void HandBack(const Lease& lease) {
    try {
      queue_.FinishJob(lease.attempt_id,
                       Failure{ErrorKind::kCancelled, "the worker was told to stop"});
      spdlog::info("the job is handed back");
    } catch (const std::exception& error) {
      spdlog::warn(
          "the job could not be handed back, and will be requeued when its lease expires: {}",
          error.what());
    }
  }

  void ReleaseDevice() {
    executor_.Release();
    last_job_.reset();
  }

  // Sends the outcome, retrying as needed. Returns the reason if the coordinator did not store it.
  // If sending fails although the coordinator is reachable, `outcome` is replaced by a Failure.
  std::optional<std::string> Deliver(const Lease& lease, Outcome& outcome) {
    const auto since = steady_clock::now();
    do {
      try {
        auto refusal = queue_.FinishJob(lease.attempt_id, outcome);
        NoteAnswer();
        return refusal;
      } catch (const AccessDenied&) {
        throw;
      } catch (const Error& error) {
        if (Patience(since).count() == 0 && !stop_.stop_requested()) throw;
        if (error.kind() != ErrorKind::kUnavailable && !std::holds_alternative<Failure>(outcome)) {
          outcome = Failure{ErrorKind::kInternal,
                            fmt::format("the result could not be delivered: {}", error.what())};
        }
        NoteFault(error);
      }
    } while (!stop_.stop_requested());
    return "the worker is stopping";
  }

  // Returns the time left before `exit_when_idle` ends a wait that began at `since`.
  milliseconds Patience(steady_clock::time_point since) const {
    if (!options_.exit_when_idle) return milliseconds::max();
    const auto left = *options_.exit_when_idle - (steady_clock::now() - since);
    return std::max(std::chrono::ceil<milliseconds>(left), milliseconds(0));
  }

  void NoteAnswer() {
    if (!answered_ || faulty_) spdlog::info("connected to {}", options_.server);
    answered_ = true;
    faulty_ = false;
  }

  void NoteFault(const Error& error) {
    if (!std::exchange(faulty_, true)) spdlog::warn("{}; trying again", error.what());
    Pause(stop_, options_.retry_pause);
  }

  Executor& executor_;
  const LoopOptions& options_;
  std::stop_token stop_;
  QueueClient queue_;
  std::optional<JobKey> last_job_;  // Empty while the executor keeps nothing on the device.
  bool answered_ = false;           // The coordinator has answered at some time.
  bool faulty_ = false;             // The last call failed.
};

}  // namespace

LoopEnd RunJobLoop(Executor& executor, const LoopOptions& options, const std::stop_token& stop) {
  return JobLoop(executor, options, stop).Run();
}

}  // namespace kvlab
