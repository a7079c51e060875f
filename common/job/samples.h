#pragma once

#include <cstdint>
#include <vector>

#include "common/experiment/sample_label.h"

namespace kvlab {

// Tokens [begin, end) of Prepared::tokens.
struct SamplePart {
  int64_t begin = 0;
  int64_t end = 0;
  bool scored = false;

  bool operator==(const SamplePart&) const = default;
};

// One sequence for the model to read. Only its last part is scored.
struct Sample {
  SampleLabel label;
  std::vector<SamplePart> parts;

  bool operator==(const Sample&) const = default;
};

// The samples of a text's spans, sorted by label.
std::vector<Sample> CutSamples(const Spans& spans);

// `samples` are sorted by label, and have that one.
const Sample& FindSample(const std::vector<Sample>& samples, const SampleLabel& label);

}  // namespace kvlab
