#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "common/base/error.h"
#include "common/job/job.h"

// How a job passes between the coordinator and a worker. proto/kvlab/v1/service.proto has the
// rules.
namespace kvlab {

enum class JobKind { kPrepare, kArm, kProbes, kNoise, kDump };

struct JobKey {
  int64_t experiment_id = 0;
  JobKind kind = JobKind::kPrepare;
  SampleLabel sample;  // Zeros for kPrepare.
  std::string arm;     // kArm only.

  bool operator==(const JobKey&) const = default;
};

// For people: "prepare", "arm plain4 (context 768, end 1024)", "probes (context 768, end 1024)".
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

// Whose scripts a worker runs: nobody's, those submitted on the coordinator's machine, or all.
enum class ScriptTrust { kNone, kLocal, kAll };

// What a worker found of its device when it started, for `kvctl plan`.
struct Capacity {
  int64_t memory_bytes = 0;  // The device memory that a job may use.
  // Operations a second, a multiply-add counting as two.
  double product_flops = 0;
  double attention_flops = 0;
};

struct WorkerIdentity {
  std::string id;    // Differs for each worker process.
  std::string name;  // The name of its rig (its machine), which that rig's workers share.
  std::string device;
  std::string engine;  // A hash of the engine's sources, taken at build time.
  ScriptTrust scripts = ScriptTrust::kNone;
  Capacity capacity;
  std::string notice;  // Why it is on the CPU though its machine has a card; else empty.
};

// A device's name without the model of its card, which leaves what decides its rounding. For
// example, "cuda bf16 (NVIDIA H100) + cuDNN 9.19.0" gives "cuda bf16 + cuDNN 9.19.0".
inline std::string DeviceKind(std::string device) {
  const size_t card = device.find(" (");
  return card == std::string::npos ? device : device.erase(card, device.rfind(')') + 1 - card);
}

// Workers and a coordinator must agree on this number. Raise it when one of them could no longer
// understand the other's leases or outcomes.
inline constexpr int kQueueProtocol = 1;

// What a worker is to compute. A bare Span is a job that measures the rounding noise.
using JobInput = std::variant<PrepareJob, ArmBatch, ProbeJob, Span, DumpJob>;

// How an attempt ended.
using Outcome = std::variant<BatchResult, Prepared, ProbeResult, NoiseResult, DumpResult, Failure>;

// One attempt at a job. If the input is a batch, its first result is that job's, and the others
// finish jobs that are still queued.
struct Lease {
  int64_t attempt_id = 0;
  int64_t duration_ms = 0;  // The attempt is lost after this long without a heartbeat.
  JobKey job;
  JobInput input;
  // The job came from another machine, so it may read only Hub models and those under a model root.
  bool restricted = false;
};

// The answer to a worker that asks for a job.
struct Offer {
  std::optional<Lease> lease;  // Empty if no job came in time.
  bool drain = false;          // There is no lease, and the worker is to leave.
  int protocol = kQueueProtocol;
};

}  // namespace kvlab
