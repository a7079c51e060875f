#pragma once

#include "engine/blocks/layer_view.h"
#include "engine/checkpoint/weights.h"
#include "engine/fit/tables.h"

namespace kvlab {

// FittedCodec::basis of an attention layer: for each KV head, the right singular vectors of its
// part of the output projection, from the largest singular value down.
std::vector<float> FitOutputBasis(WeightSource& model, int layer);

// What Calibrate() needs of the job's arena.
int64_t CalibrationBytes(const AttentionShape& shape, const CodecUse& use);

// Fits a built-in codec's tables to a layer's exact cache of the calibration tokens. `fitted` must
// already have its basis.
void Calibrate(const LayerView& layer, const CodecUse& use, FittedCodec& fitted);

// Each function below takes device memory from `arena`, and returns the step of Calibrate() that
// fits one member of FittedCodec. `use` must outlive the step.
using FitStep = std::function<std::vector<float>(const LayerView&, const FittedCodec& so_far)>;
FitStep DictionaryFit(Arena& arena, const AttentionShape& shape, const CodecUse& use);
FitStep CentroidFit(Arena& arena, const AttentionShape& shape, const CodecUse& use);
FitStep LevelFit(Arena& arena, const AttentionShape& shape, const CodecUse& use);

}  // namespace kvlab
