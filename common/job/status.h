#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/job/lease.h"

// These types describe the state of experiments, jobs and workers. Times are Unix milliseconds on
// the coordinator's clock. Enum values are stored as numbers, so add new ones only at the end.
namespace kvlab {

enum class ExperimentState {
  kQueued,     // No job has started.
  kRunning,    // Some job is queued or running, even if another has failed.
  kDone,       // Every job is done.
  kFailed,     // Nothing is left to run, some job failed, and none was cancelled.
  kCancelled,  // Nothing is left to run, and some job was cancelled.
};

// A kWaiting job cannot be queued until another job succeeds. That is either its experiment's first
// job, which loads the model and the text, or an identical job whose result it will reuse.
enum class JobState { kWaiting, kQueued, kRunning, kDone, kFailed, kCancelled };

// An attempt is one worker's try at a job. It is kLost if the worker stops sending heartbeats.
enum class AttemptState { kRunning, kDone, kFailed, kLost, kCancelled };

struct JobCounts {
  int64_t waiting = 0;
  int64_t queued = 0;
  int64_t running = 0;
  int64_t done = 0;
  int64_t failed = 0;
  int64_t cancelled = 0;

  int64_t total() const { return waiting + queued + running + done + failed + cancelled; }
};

// These options control how an experiment is scheduled, and not what it measures.
struct SubmitOptions {
  int priority = 0;    // Higher runs first.
  std::string device;  // Only workers whose device name contains this, ignoring case, may run it.
  bool fresh = false;  // Whether to run every job, even if an identical one has a result.
  bool search_round = false;  // Whether `kvctl search` submitted it. If so, listings hide it.
  // If this is set, a second submission with the same key returns the first one's experiment.
  std::string idempotency_key;

  bool operator==(const SubmitOptions&) const = default;
};

struct ExperimentSummary {
  int64_t id = 0;
  std::string name;
  std::string model;                    // The model's folder or Hugging Face id.
  std::vector<std::string> overridden;  // The settings that the command line changed.
  ExperimentState state = ExperimentState::kQueued;
  JobCounts jobs;  // The counts include the first job, which only prepares the others.
  int64_t submitted_ms = 0;
  std::optional<int64_t> started_ms;
  std::optional<int64_t> finished_ms;
  std::optional<Failure> failure;  // The error of the first failed job, in sample order.
  SubmitOptions options;
  // Whether the experiment was cancelled by a search that no longer needed its results. Another
  // search may retry such an experiment, but not one that a user cancelled.
  bool withdrawn = false;

  bool finished() const {
    return state != ExperimentState::kQueued && state != ExperimentState::kRunning;
  }
};

struct Attempt {
  int64_t id = 0;
  std::string worker;
  std::string device;
  AttemptState state = AttemptState::kRunning;
  int64_t started_ms = 0;
  std::optional<int64_t> ended_ms;
  // Set if the attempt failed, was lost or was given up by its worker.
  std::optional<Failure> failure;
};

struct JobStatus {
  int64_t id = 0;
  JobKey key;
  JobState state = JobState::kWaiting;
  std::vector<Attempt> attempts;     // Oldest first.
  std::optional<Progress> progress;  // A running job has this once it has sent a heartbeat.
  std::string waiting_for;           // Why the job has not started, such as "a free worker".
  bool reused = false;               // Whether its result was taken from an identical earlier job.
  std::optional<Failure> failure;    // Why the job failed. It can fail without any attempt.
};

struct ExperimentStatus {
  ExperimentSummary summary;
  int64_t now_ms = 0;
  // The share of the work that is done, from 0 to 1, not counting preparation.
  double fraction = 0;
  std::optional<double> seconds_left;  // An estimate, once a job has run long enough to give one.
  int workers_online = 0;
  std::vector<JobStatus> jobs;  // In the order in which they run.
  std::string waiting_for;      // What its next job waits for, while no job is running.
};

// A worker that has contacted the coordinator since the coordinator started.
struct WorkerStatus {
  WorkerIdentity worker;
  bool online = false;  // It holds a job, or is asking for one.
  double silent_seconds = 0;
  int64_t jobs_done = 0;
  std::optional<JobKey> job;
  std::optional<Progress> progress;
  bool draining = false;  // The worker has been told to exit once its current job ends.
  // The most device memory and host memory that any of this worker's jobs has used.
  int64_t peak_device_bytes = 0;
  int64_t peak_host_bytes = 0;
};

struct StoredExperiment {
  ExperimentSummary summary;
  Experiment experiment;
};

// The reply to retrying or cancelling an experiment. `jobs` is how many jobs were affected.
struct Change {
  ExperimentSummary summary;
  int64_t jobs = 0;
};

struct ExperimentBytes {
  ExperimentSummary summary;
  int64_t bytes = 0;  // The size of the data that only this experiment uses, without indexes.
};

struct DiskUse {
  std::vector<ExperimentBytes> experiments;  // Oldest first.
  int64_t shared_bytes = 0;                  // The size of the data that several experiments share.
  int64_t total_bytes = 0;  // The size of the database's file and its write-ahead log.
};

struct Deletion {
  std::vector<ExperimentSummary> experiments;  // The deleted experiments, oldest first.
  int64_t total_bytes = 0;                     // The size of the database and its log afterwards.
};

}  // namespace kvlab
