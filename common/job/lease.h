#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "common/base/error.h"
#include "common/job/job.h"

namespace kvlab {

enum class JobKind { kPrepare, kArm, kProbes, kNoise, kDump };

struct JobKey {
  int64_t experiment_id = 0;
  JobKind kind = JobKind::kPrepare;
  SampleLabel sample;  // It is all zeros if `kind` is kPrepare.
  std::string arm;     // It is set only if `kind` is kArm.

  bool operator==(const JobKey&) const = default;
};

// Returns a job's name for display, such as "prepare" or "arm plain4 (context 768, end 1024)".
inline std::string Describe(const JobKey& job) {
  if (job.kind == JobKind::kPrepare) return "prepare";
  const std::string name = job.kind == JobKind::kArm      ? "arm " + job.arm
                           : job.kind == JobKind::kProbes ? "probes"
                           : job.kind == JobKind::kNoise  ? "noise"
                                                          : "dump";
  if (job.sample.context == 0) return fmt::format("{} (sample {})", name, job.sample.span_end);
  return fmt::format("{} (context {}, end {})", name, ContextText(job.sample.condition()),
                     job.sample.span_end);
}

// Says which Python scripts a worker may run: none, only those that were submitted on the
// coordinator's machine, or all.
enum class ScriptTrust { kNone, kLocal, kAll };

// The memory and speed of a worker's device, measured at startup. `kvctl plan` uses them.
struct Capacity {
  int64_t memory_bytes = 0;  // The device memory that a job may use.
  // The speeds of matrix products and of attention, in FLOP/s. A multiply-add counts as two.
  double product_flops = 0;
  double attention_flops = 0;
};

struct WorkerIdentity {
  std::string id;    // It is unique to one worker process.
  std::string name;  // The name of its rig (its machine), which that rig's workers share.
  std::string device;
  std::string engine;  // A hash of the engine's sources, taken at build time.
  ScriptTrust scripts = ScriptTrust::kNone;
  Capacity capacity;
  std::string notice;  // If the worker uses the CPU although its machine has a GPU, this says why.
};

// Removes the GPU model from a device's name, leaving the parts that affect rounding. For example,
// "cuda bf16 (NVIDIA H100) + cuDNN 9.19.0" becomes "cuda bf16 + cuDNN 9.19.0".
inline std::string DeviceKind(std::string device) {
  const size_t card = device.find(" (");
  return card == std::string::npos ? device : device.erase(card, device.rfind(')') + 1 - card);
}

// Workers and a coordinator must agree on this number. Raise it when a change to the messages that
// carry jobs and results would make an older program misread them.
inline constexpr int kQueueProtocol = 3;

// What a worker is to compute. A bare Span is a job that measures the rounding noise.
using JobInput = std::variant<PrepareJob, ArmBatch, ProbeJob, Span, DumpJob>;

using Outcome = std::variant<BatchResult, Prepared, ProbeResult, NoiseResult, DumpResult, Failure>;

// Grants a worker one attempt at `job`. If the input is an ArmBatch, the first result belongs to
// `job`, and any further results complete other jobs that are still in the queue.
struct Lease {
  int64_t attempt_id = 0;
  int64_t duration_ms = 0;  // The attempt is lost after this long without a heartbeat.
  JobKey job;
  JobInput input;
  // Whether the job was submitted from another machine than the coordinator's. If so, it may read
  // only Hugging Face models and models in the folders that the worker allows.
  bool restricted = false;
};

// The coordinator's reply to a worker that asks for a job, and waits a while for one.
struct Offer {
  std::optional<Lease> lease;  // Empty if no job became available before the wait ended.
  bool drain = false;          // It tells the worker to exit. `lease` is then empty.
  int protocol = kQueueProtocol;
};

}  // namespace kvlab
