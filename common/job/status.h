#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/job/lease.h"

// Where experiments, jobs and workers stand. Times are milliseconds since 1970 on the coordinator's
// clock. The enums' values are stored and sent: add to their ends only.
namespace kvlab {

enum class ExperimentState {
  kQueued,     // No job has started.
  kRunning,    // Some job is queued or running, even if another has failed.
  kDone,       // Every job is done.
  kFailed,     // Nothing is left to run, and some job failed.
  kCancelled,  // Nothing is left to run, and some job was cancelled.
};

// A kWaiting job waits for the prepare job, even one that has failed, or for an identical job.
enum class JobState { kWaiting, kQueued, kRunning, kDone, kFailed, kCancelled };

// An attempt is kLost once its lease has run out.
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

// How an experiment is queued, as opposed to what it measures.
struct SubmitOptions {
  int priority = 0;           // Higher runs first.
  std::string device;         // A worker's device name must contain it, in any case.
  bool fresh = false;         // Reuse no earlier result.
  bool search_round = false;  // Listings hide it, and it is never "the latest experiment".
  // Unless it is empty, a later Submit with the same key returns this experiment and adds none.
  std::string idempotency_key;

  bool operator==(const SubmitOptions&) const = default;
};

struct ExperimentSummary {
  int64_t id = 0;
  std::string name;
  std::string model;                    // The model's folder or Hugging Face id.
  std::vector<std::string> overridden;  // The settings that the command line changed.
  ExperimentState state = ExperimentState::kQueued;
  JobCounts jobs;  // The prepare job is counted.
  int64_t submitted_ms = 0;
  std::optional<int64_t> started_ms;
  std::optional<int64_t> finished_ms;
  std::optional<Failure> failure;  // Of the first failed job.
  SubmitOptions options;
  bool withdrawn = false;  // It was cancelled by Withdraw, and not by a user.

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
  std::optional<Failure> failure;  // It is set if the state is kFailed or kLost.
};

struct JobStatus {
  int64_t id = 0;
  JobKey key;
  JobState state = JobState::kWaiting;
  std::vector<Attempt> attempts;     // Oldest first.
  std::optional<Progress> progress;  // Of a running job, from its first heartbeat on.
  std::string waiting_for;         // Of a waiting or queued job: a phrase such as "a free worker".
  bool reused = false;             // Done, with an earlier job's result.
  std::optional<Failure> failure;  // Of a failed job, which may have had no attempt.
};

struct ExperimentStatus {
  ExperimentSummary summary;
  int64_t now_ms = 0;
  double fraction = 0;  // Of the work after the prepare job, 0 to 1; running jobs count in part.
  std::optional<double> seconds_left;  // While a job runs, once there is a pace to go by.
  int workers_online = 0;
  std::vector<JobStatus> jobs;  // In the order in which they run.
  std::string waiting_for;      // What its next job waits for, while no job is running.
};

// A worker that the coordinator has heard from since it started.
struct WorkerStatus {
  WorkerIdentity worker;
  bool online = false;  // It holds a job, or is asking for one.
  double silent_seconds = 0;
  int64_t jobs_done = 0;
  std::optional<JobKey> job;
  std::optional<Progress> progress;
  bool draining = false;  // It leaves once its job has ended.
  // The highest peaks in the Usage of its jobs.
  int64_t peak_device_bytes = 0;
  int64_t peak_host_bytes = 0;
};

struct StoredExperiment {
  ExperimentSummary summary;
  Experiment experiment;
};

// What a retry or a cancel did.
struct Change {
  ExperimentSummary summary;
  int64_t jobs = 0;
};

struct ExperimentBytes {
  ExperimentSummary summary;
  int64_t bytes = 0;  // Of the data that no other experiment shares, without indexes.
};

struct DiskUse {
  std::vector<ExperimentBytes> experiments;  // Oldest first.
  int64_t shared_bytes = 0;  // Of the texts, tokens and tables that several experiments use.
  int64_t total_bytes = 0;   // Of the database's file and its write-ahead log.
};

struct Deletion {
  std::vector<ExperimentSummary> experiments;  // As they were, oldest first.
  int64_t total_bytes = 0;                     // The size of the database and its log afterwards.
};

}  // namespace kvlab
