#pragma once

#include <vector>

#include "common/job/job.h"
#include "engine/architectures/config.h"
#include "engine/pass/sequence.h"

namespace kvlab {

// What one pass reads, and under which arms.
struct PassInput {
  explicit PassInput(const Span& span, bool evicts = false)
      : PassInput(std::vector{span}, evicts) {}
  PassInput(std::vector<Span> spans, bool evicts);
  // The batch's samples under its first arm. With only one sample, the later arms follow as
  // branches, for as long as the model and the size of the residual stream allow.
  PassInput(const ArmBatch& batch, const ModelConfig& config);

  // The ids of the scored tokens, sample after sample.
  std::vector<int32_t> TrueIds() const;

  std::vector<Span> samples;
  std::vector<int32_t> tokens;  // Sample after sample.
  std::vector<Sequence> sequences;
  std::vector<const Arm*> arms;  // The arm of each sequence of a batch. They point into the batch.
};

}  // namespace kvlab
