#pragma once

#include <cstdint>

#include "engine/backend/views.h"

// The Backend operations of these names, on all threads.
namespace kvlab::cpu {

void UnitProfiles(const float* log_sums, const Matrix& x);
void AddRowsByGroup(const Matrix& x, const int32_t* groups, double* sums);
void AddSquaredError(const Matrix& x, const Matrix& y, double* sums);

}  // namespace kvlab::cpu
