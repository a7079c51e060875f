#pragma once

#include <string_view>

namespace kvlab {

// Starts the message of a kNotHere error that the network or the rig's settings caused. If no rig
// can run the job, that is a failure; any other kNotHere then means that the model was misnamed.
inline constexpr std::string_view kCannotFetchHere = "this rig cannot fetch the model: ";

// Starts the message of a rig that has no Python with numpy. That is a failure too.
inline constexpr std::string_view kNoPythonHere = "scripts need Python";

}  // namespace kvlab
