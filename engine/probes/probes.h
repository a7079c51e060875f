#pragma once

#include <vector>

#include "common/job/job.h"
#include "engine/blocks/attention.h"

namespace kvlab {

// What RunProbe() needs of the job's arena.
int64_t ProbeBytes(const AttentionShape& shape, const Probe& probe);

// The probe's figures for a layer of the reference pass, whose cache it leaves as it is.
std::vector<ProbeFigure> RunProbe(AttentionLayer& layer, const Probe& probe,
                                  const std::vector<Table>& tables);

}  // namespace kvlab
