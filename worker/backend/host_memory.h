#pragma once

#include <cstdint>

namespace kvlab {

// What the machine could give without swapping.
int64_t AvailableHostBytes();

// This process's largest resident size since it last asked for a reset.
int64_t PeakResidentBytes();
void ResetPeakResidentBytes();

}  // namespace kvlab
