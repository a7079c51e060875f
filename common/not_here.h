#pragma once

#include <string_view>

namespace kvlab {

// Starts the message of a kNotHere error that the network or the rig's settings caused. If no rig
// can run the job, that is a failure; any other kNotHere then means that the model was misnamed.
inline constexpr std::string_view kCannotFetchHere = "this rig cannot fetch the model: ";

}  // namespace kvlab
