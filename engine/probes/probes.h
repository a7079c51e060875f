#pragma once

#include "common/job/job.h"
#include "engine/blocks/layer_view.h"
#include "engine/cache/fitted.h"

namespace kvlab {

// What RunProbe() needs of the job's arena.
int64_t ProbeBytes(const AttentionShape& shape, const Probe& probe);

// The probe's figures for a layer of the reference pass.
std::vector<ProbeFigure> RunProbe(const LayerView& layer, const Probe& probe,
                                  const std::vector<Table>& tables);

// Each kind of probe takes device memory from `arena`, and returns the function that measures a
// layer and names the figures.
using NamedFigures = std::vector<std::pair<const char*, double>>;
using LayerProbe = std::function<NamedFigures(const LayerView&, const FittedCodec&)>;
LayerProbe CoAttentionProbe(Arena& arena, const AttentionShape& shape, const Probe& probe);

}  // namespace kvlab
