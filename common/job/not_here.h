#pragma once

#include <string_view>

namespace kvlab {

// The starts of those kNotHere messages that blame the rig. If every rig declines a job with any
// other kNotHere message, the user has misnamed the model.
inline constexpr std::string_view kCannotFetchHere = "this rig cannot fetch the model: ";
inline constexpr std::string_view kNoPythonHere = "scripts need Python";

}  // namespace kvlab
