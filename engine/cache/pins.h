#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/quantizer/quantizer.h"

namespace kvlab {

// The tokens of one KV head that `keep` pins, in order. `received` is the attention that each of
// the `length` tokens got from the queries that the ranking counts; it is unused without
// `attended`.
std::vector<int32_t> ChoosePins(const Keep& keep, int64_t length, std::span<const double> received);

// For each edge from 0 to `length`, how many of the tokens before it are not pinned, as a mean over
// the heads of `pins`.
std::vector<double> UnpinnedBefore(const std::vector<std::vector<int32_t>>& pins, int64_t length);

}  // namespace kvlab
