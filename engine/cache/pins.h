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

// How many of the tokens before `edge` are not pinned, as a mean over the heads of `pins`.
double Unpinned(const std::vector<std::vector<int32_t>>& pins, int64_t edge);

}  // namespace kvlab
