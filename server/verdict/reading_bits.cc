#include "server/verdict/reading_bits.h"

#include <algorithm>

#include "common/experiment/layers.h"
#include "common/experiment/match_bits.h"

namespace kvlab {

void InferReadingBits(const Prepared& prepared, Report& report) {
  const Experiment& experiment = report.experiment;
  for (SpanRow& row : report.spans) {
    if (row.bits.reading > 0) continue;
    const Sample& sample = FindSample(prepared.samples, row.sample);
    const Arm arm = ResolveArm(experiment, *std::ranges::find(experiment.arms, row.arm, &Arm::name),
                               prepared.caches,
                               CountedSpan(experiment.spans, sample.context(), prepared.peak_bits));
    // Of a script, only the bits after its eviction are on record.
    const Bits scripted =
        Evicts(arm) ? Bits{.reading = kUnquantizedBits, .reading_values = kUnquantizedBits}
                    : Bits{.reading = row.bits.mean(), .reading_values = row.bits.values};
    const Bits most = ExpectedArmBits(arm, prepared.caches, {sample.context(), sample.length()})
                          .value_or(scripted);
    row.bits.reading = most.reading;
    row.bits.reading_values = most.reading_values;
  }
}

}  // namespace kvlab
