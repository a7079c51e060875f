#pragma once

#include <span>
#include <vector>

#include "common/job/job.h"
#include "engine/architectures/config.h"
#include "engine/pass/sequence.h"

namespace kvlab {

// What one pass reads, and under which arms.
struct PassInput {
  explicit PassInput(const Span& span) : PassInput(std::vector{span}, false) {}
  // The job's sample, or its whole pack. As many of its companions as the model and the size of the
  // residual stream allow become branches.
  PassInput(const ArmJob& job, const ModelConfig& config);

  // Of the scored tokens, sample after sample.
  std::vector<int32_t> TrueIds() const;

  std::vector<Span> samples;
  std::vector<int32_t> tokens;  // Sample after sample.
  std::vector<Sequence> sequences;
  std::vector<const Arm*> arms;  // For each sequence of an arm's job. They point into it.

 private:
  PassInput(std::vector<Span> spans, bool evicts);
};

}  // namespace kvlab
