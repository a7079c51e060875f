#pragma once

#include "engine/blocks/layer_view.h"
#include "engine/checkpoint/weights.h"
#include "engine/fit/tables.h"

namespace kvlab {

// Computes the basis for the setting `basis = "output"`. For each KV head, it takes the output
// projection's [hidden, head_dim] slice for each query head that reads the KV head, and stacks
// those slices vertically. The basis is that matrix's right singular vectors, by descending
// singular value.
std::vector<float> FitOutputBasis(WeightSource& model, int layer);

int64_t CalibrationBytes(const AttentionShape& shape, const CodecUse& use);

// Fits a built-in quantizer's arrays, such as its levels, to a layer's uncompressed cache of the
// calibration text. If the quantizer uses a fitted basis, `fitted.basis` must already be set.
void Calibrate(const LayerView& layer, const CodecUse& use, FittedCodec& fitted);

// A FitStep fits one array of a FittedCodec, given those fitted so far. Each function below
// allocates device memory from `arena` and returns such a step. `use` must outlive the step.
using FitStep = std::function<std::vector<float>(const LayerView&, const FittedCodec& so_far)>;
FitStep DictionaryFit(Arena& arena, const AttentionShape& shape, const CodecUse& use);
FitStep CentroidFit(Arena& arena, const AttentionShape& shape, const CodecUse& use);
FitStep LevelFit(Arena& arena, const AttentionShape& shape, const CodecUse& use);

}  // namespace kvlab
