#pragma once

#include "common/job/job.h"
#include "engine/blocks/layer_view.h"
#include "engine/cache/fitted.h"

namespace kvlab {

int64_t ProbeBytes(const AttentionShape& shape, const Probe& probe);

// Runs a probe (a diagnostic measurement) on one layer of the reference pass.
std::vector<ProbeFigure> RunProbe(const LayerView& layer, const Probe& probe,
                                  const std::vector<Table>& tables);

// A LayerProbe measures one layer and returns (name, value) pairs. Each kind of probe has a
// factory, such as CoAttentionProbe(), that allocates the probe's device memory from `arena`.
using NamedFigures = std::vector<std::pair<const char*, double>>;
using LayerProbe = std::function<NamedFigures(const LayerView&, const FittedCodec&)>;
LayerProbe CoAttentionProbe(Arena& arena, const AttentionShape& shape, const Probe& probe);

}  // namespace kvlab
