#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/base/error.h"
#include "common/job/job.h"

// How a job passes between the coordinator and a worker. proto/kvlab/v1/service.proto has the
// rules.
namespace kvlab {

enum class JobKind { kPrepare, kArm, kProbes, kNoise, kDump };

// Which job of which experiment.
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
  const std::string work = job.kind == JobKind::kArm      ? "arm " + job.arm
                           : job.kind == JobKind::kProbes ? "probes"
                           : job.kind == JobKind::kNoise  ? "noise"
                                                          : "dump";
  if (job.sample.context == 0) return fmt::format("{} (sample {})", work, job.sample.span_end);
  return fmt::format("{} (context {}, end {})", work, ContextText(job.sample.condition()),
                     job.sample.span_end);
}

// Whose scripts a worker runs: nobody's, those submitted on the coordinator's machine, or all.
enum class ScriptTrust { kNone, kLocal, kAll };

// What a worker found of its device when it started, for `kvctl plan`.
struct Capacity {
  int64_t memory_bytes = 0;  // That a job may use.
  // Operations a second, a multiply-add counting as two.
  double product_flops = 0;
  double attention_flops = 0;
};

struct WorkerIdentity {
  std::string id;    // Differs for each worker process.
  std::string name;  // The rig's: its workers share it.
  std::string device;
  std::string engine;  // A hash of the engine's sources, taken at build time.
  ScriptTrust scripts = ScriptTrust::kNone;
  Capacity capacity;
  std::string notice;  // Why it is on the CPU though its machine has a card; else empty.
};

// All of a device's name but the card: its kind, its precision, and how its kernels depart from the
// usual ones. "cuda bf16 + cuDNN 9.19.0" of "cuda bf16 (NVIDIA H100) + cuDNN 9.19.0".
inline std::string DeviceKind(std::string device) {
  const size_t card = device.find(" (");
  return card == std::string::npos ? device : device.erase(card, device.rfind(')') + 1 - card);
}

// One attempt at a job. Exactly one of the five kinds of work is set.
struct Lease {
  int64_t attempt_id = 0;
  int64_t duration_ms = 0;  // The attempt is lost after this long without a heartbeat.
  JobKey job;
  std::optional<PrepareJob> prepare;
  std::optional<ArmJob> arm;
  std::optional<ProbeJob> probes;
  std::optional<Span> noise;
  bool restricted = false;  // Submitted from afar: read only Hub models and the model root.
  std::optional<DumpJob> dump;
};

// The answer to a worker that asks for a job.
struct Offer {
  std::optional<Lease> lease;  // Empty if no job came in time.
  bool drain = false;          // There is no lease, and the worker is to leave.
};

// How an attempt ended. Exactly one is set.
struct Outcome {
  std::optional<Prepared> prepared;
  std::optional<ArmResult> arm;
  std::optional<ProbeResult> probes;
  std::optional<NoiseResult> noise;
  std::optional<Failure> failure;
  std::optional<DumpResult> dump;
};

}  // namespace kvlab
