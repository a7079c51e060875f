#pragma once

#include "worker/eval/tables.h"
#include "worker/model/attention_layer.h"

namespace kvlab {

// What Calibrate() needs of the job's arena.
int64_t CalibrationBytes(const PassShape& shape, const Codec& codec);

// Fits a built-in codec's dictionary, levels, centroids and gain to `layer`, of an unquantized pass
// over the calibration tokens. `fitted` already has its basis.
void Calibrate(AttentionLayer& layer, const CodecUse& use, FittedCodec& fitted);

}  // namespace kvlab
