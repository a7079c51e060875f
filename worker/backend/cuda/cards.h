#pragma once

#include <string>
#include <vector>

namespace kvlab {

// The UUID of each card that this process sees, in hexadecimal, by CUDA's index. Unlike the index,
// it does not depend on CUDA_VISIBLE_DEVICES. Opens no card. Fails with kUnavailable and the
// reason.
std::vector<std::string> CudaCardIds();

}  // namespace kvlab
