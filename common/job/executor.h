#pragma once

#include <functional>
#include <string>

#include "common/job/dump.h"
#include "common/job/job.h"

namespace kvlab {

// Called on the job's own thread, several times a second on most jobs. It stops the job by
// throwing an Error of kind kCancelled.
using ProgressSink = std::function<void(const Progress&)>;

// All that the job loop knows of the work. One job runs at a time. A method that fails throws
// Error and, unless DeviceLost(), leaves the executor ready for the next job.
class Executor {
 public:
  virtual ~Executor() = default;

  // Returns the device's name for display: "cpu fp32", or "cuda bf16 (NVIDIA GeForce RTX 3080)".
  virtual std::string DeviceName() const = 0;

  // Asked after a job has failed: whether only a new process can use the device again.
  virtual bool DeviceLost() { return false; }

  // Frees the device memory that is kept between jobs, such as the last span's reference.
  virtual void Release() {}

  virtual Prepared Prepare(const PrepareJob& job, const ProgressSink& progress) = 0;

  // Runs the samples' reference pass first, unless the previous job left it on the device.
  virtual BatchResult RunArms(const ArmBatch& batch, const ProgressSink& progress) = 0;

  virtual ProbeResult RunProbes(const ProbeJob& job, const ProgressSink& progress) = 0;
  virtual NoiseResult MeasureNoise(const Span& span, const ProgressSink& progress) = 0;
  virtual DumpResult RunDump(const DumpJob& job, DumpSink& sink, const ProgressSink& progress) = 0;
};

}  // namespace kvlab
