#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/experiment/sample_label.h"

namespace kvlab {

// Tokens [begin, end) of Prepared::tokens.
struct SamplePart {
  int64_t begin = 0;
  int64_t end = 0;
  bool scored = false;
  std::optional<double> depth;  // Where the context states this answer, from 0 to 1.

  bool operator==(const SamplePart&) const = default;
};

// One sequence for the model to read. Its last part is scored; only samples with answers score
// others too.
struct Sample {
  SampleLabel label;
  std::vector<SamplePart> parts;
  int64_t questions_from = 0;  // Where its context ends, if that is before the first scored part.

  int64_t context() const;
  int64_t length() const;
  bool operator==(const Sample&) const = default;
};

// The samples of a text's spans, sorted by label.
std::vector<Sample> CutSamples(const Spans& spans);

// Returns the sample with that label. `samples` must include it, and be sorted by label.
const Sample& FindSample(const std::vector<Sample>& samples, const SampleLabel& label);

// Returns the pack of the sample `label`: the samples that go through the model together, so that
// each layer's weights are read once for all. Only short samples with answers are packed, and only
// if their labels have the same context length and recall depth. Any other sample is a pack of one.
// The result is empty if no sample has that label.
std::span<const Sample> PackOf(const Experiment& experiment, const std::vector<Sample>& samples,
                               const SampleLabel& label);

inline constexpr int64_t kPackTokens = 16384;

}  // namespace kvlab
