#include "common/job/samples.h"

#include <algorithm>

namespace kvlab {

std::vector<Sample> CutSamples(const Spans& spans) {
  std::vector<Sample> samples;
  for (const SampleLabel& label : LabelsOf(spans)) {
    const int64_t end = label.span_end;
    const int64_t middle = end - spans.scored;
    const int64_t begin = middle - label.context;
    std::vector<SamplePart> parts{{begin, middle}};
    if (label.recall) {
      const auto room = static_cast<double>(label.context - spans.scored);
      const int64_t copy = begin + static_cast<int64_t>(*label.recall * room);
      parts = {{begin, copy}, {middle, end}, {copy + spans.scored, middle}};
    }
    parts.push_back({middle, end, /*scored=*/true});
    samples.push_back({label, parts});
  }
  std::ranges::sort(samples, {}, &Sample::label);
  return samples;
}

const Sample& FindSample(const std::vector<Sample>& samples, const SampleLabel& label) {
  return *std::ranges::lower_bound(samples, label, {}, &Sample::label);
}

}  // namespace kvlab
