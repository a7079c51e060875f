#pragma once

#include <vector>

#include "common/job/job.h"
#include "engine/architectures/config.h"
#include "engine/pass/sequence.h"

namespace kvlab {

// The samples that one pass of the model reads, and the arms that it runs them under.
struct PassInput {
  explicit PassInput(const Span& span, bool evicts = false)
      : PassInput(std::vector{span}, evicts) {}
  PassInput(std::vector<Span> spans, bool evicts);
  // Makes a sequence for each of the batch's samples under the batch's first arm. If there is only
  // one sample, the other arms are added as branches (see Sequence), as many as the model and a
  // limit on memory allow.
  PassInput(const ArmBatch& batch, const ModelConfig& config);

  // Returns the ids of the scored tokens of all samples, concatenated.
  std::vector<int32_t> TrueIds() const;

  std::vector<Span> samples;
  std::vector<int32_t> tokens;  // The tokens of all samples, concatenated.
  std::vector<Sequence> sequences;
  std::vector<const Arm*> arms;  // Each sequence's arm. These point into the ArmBatch.
};

}  // namespace kvlab
