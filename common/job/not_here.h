#pragma once

#include <string_view>

namespace kvlab {

// A kNotHere error whose message starts with one of these is the fault of the worker's machine. If
// every machine declines a job with some other kNotHere message, the model's name is wrong.
inline constexpr std::string_view kCannotFetchHere = "this rig cannot fetch the model: ";
inline constexpr std::string_view kNoPythonHere = "scripts need Python";

}  // namespace kvlab
