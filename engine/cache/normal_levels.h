#pragma once

#include <vector>

namespace kvlab {

// The 2^bits levels, ascending, that code N(0, 1) with the least squared error: Lloyd and Max's.
// `bits` is 1 to 8.
const std::vector<float>& NormalLevels(int bits);

}  // namespace kvlab
