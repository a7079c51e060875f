#pragma once

#include "engine/blocks/attention.h"
#include "engine/fit/tables.h"

namespace kvlab {

// What Calibrate() needs of the job's arena.
int64_t CalibrationBytes(const AttentionShape& shape, const Codec& codec);

// Fits a built-in codec's dictionary, levels, centroids and gain to `layer`, of an unquantized pass
// over the calibration tokens. `fitted` already has its basis.
void Calibrate(AttentionLayer& layer, const CodecUse& use, FittedCodec& fitted);

}  // namespace kvlab
