#pragma once

#include <vector>

#include "worker/eval/job_monitor.h"
#include "worker/eval/tables.h"
#include "worker/model/attention_layer.h"

namespace kvlab {

// What FitLayer() needs of the job's arena.
int64_t CalibrationBytes(const PassShape& shape, const std::vector<CodecUse>& uses);

// Adds each use's tables for one layer. `seen` is that layer in an unquantized pass over the
// calibration tokens; it may be null if no use NeedsCalibration().
void FitLayer(WeightSource& model, int layer, AttentionLayer* seen,
              const std::vector<CodecUse>& uses, JobMonitor& monitor, std::vector<Table>& tables);

}  // namespace kvlab
