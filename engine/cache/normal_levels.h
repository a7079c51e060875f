#pragma once

#include <vector>

namespace kvlab {

// The 2^bits levels of the Lloyd-Max quantizer of N(0, 1), ascending. `bits` is 1 to 8.
const std::vector<float>& NormalLevels(int bits);

}  // namespace kvlab
