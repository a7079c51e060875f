#pragma once

#include "engine/eval/prepare.h"

// Finds text that occurs twice, which would make the results look better or surer than they are.
namespace kvlab {

// Throws if `calibration` overlaps the spans or samples. If the calibration text is a file of
// samples, `records` has the tokens that `calibration` was cut from. Otherwise it is empty.
void CheckNoOverlap(const PrepareJob& job, const Prepared& prepared,
                    const std::vector<int32_t>& calibration, const CalibrationRecords& records,
                    std::string_view source, bool same_text);

// Warns if two spans score separate copies of one passage. It ignores spans whose scored tokens
// overlap in position, because those get another warning.
std::vector<std::string> WarningsOfRepeats(const Spans& spans, const std::vector<int32_t>& text);

// Cuts `text` into blocks of Repeats::kRun tokens, and returns the sorted indices of those that
// overlap a passage that occurs twice. It finds every such passage that is at least two blocks
// long.
std::vector<int64_t> RepeatedRuns(const std::vector<int32_t>& text);

// Groups the samples that have the same context, the same last 64 tokens or a long passage in
// common. Returns, for each sample, the number of the first sample in its group.
std::vector<int64_t> RepeatedContexts(const Prepared& prepared);

std::vector<std::string> WarningsOfEqualSamples(const Prepared& prepared);

}  // namespace kvlab
