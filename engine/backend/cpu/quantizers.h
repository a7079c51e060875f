#pragma once

#include <cstdint>

#include "engine/backend/views.h"
#include "engine/quant/coding.h"

// The Backend operations of these names, on all threads.
namespace kvlab::cpu {

void Hadamard(const Matrix& x);
void CodeRows(const Coding& coding, const Matrix& x);
void CodeColumns(const Coding& coding, int block, const Matrix& x);
void CodeRowsWithDebt(const Coding& coding, const int32_t* key_groups, const Matrix& debts,
                      const Matrix& x);
void ChooseEntries(const Coding& coding, const Matrix& x, int32_t* entries);
void SignGroups(const Matrix& x, int bits, int32_t* groups);
void NearestCentroids(const Matrix& x, const Matrix& centroids, int32_t* groups);

}  // namespace kvlab::cpu
