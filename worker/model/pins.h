#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/quantizer.h"

namespace kvlab {

// The tokens of one KV head that `keep` pins, in order. `received` is the attention that each of
// the `length` tokens got from the queries that the ranking counts; it is unused without
// `attended`.
std::vector<int32_t> ChoosePins(const Keep& keep, int64_t length, std::span<const double> received);

// The share of the span that its last query sees as the high copy.
double HighShare(const Keep& keep, int64_t length, const std::vector<int32_t>& pins);

}  // namespace kvlab
