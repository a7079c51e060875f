#pragma once

#include "engine/cache/cache_view.h"

namespace kvlab {

// Returns, in ascending order, the tokens of one KV head that stay at high precision permanently.
// `received` is the attention that each of the `length` tokens got. It is read only if
// `keep.attended` is above 0.
std::vector<int32_t> ChoosePins(const Keep& keep, int64_t length, std::span<const double> received);

// Returns a function that counts the tokens in a range that are not in `pins` (see ChoosePins()),
// as a mean over the KV heads. If its argument `evicted` is true, it also leaves out the tokens in
// `dropped`. The counts determine the cache's size.
UnpinnedTokens CountUnpinned(const Keep& keep, int64_t length, const TokenLists& pins,
                             const TokenLists& dropped);

}  // namespace kvlab
