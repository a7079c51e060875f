#pragma once

#include "engine/cache/cache_view.h"

namespace kvlab {

// The tokens of one KV head that `keep` pins at high precision, in order. `received` is the
// attention that each of the `length` tokens got, and is read only if `keep.attended` is set.
std::vector<int32_t> ChoosePins(const Keep& keep, int64_t length, std::span<const double> received);

// Tells a Holding which tokens of a span were in fact pinned and dropped.
UnpinnedTokens CountUnpinned(const Keep& keep, int64_t length, const TokenLists& pins,
                             const TokenLists& dropped);

}  // namespace kvlab
