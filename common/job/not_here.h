#pragma once

#include <string_view>

namespace kvlab {

// A worker declines a job that it cannot run by throwing an Error of kind kNotHere. If the message
// starts with one of these, the worker's machine is at fault. If every worker declines a job with
// some other message, kvctl concludes that the model's name is wrong.
inline constexpr std::string_view kCannotFetchHere = "this rig cannot fetch the model: ";
inline constexpr std::string_view kNoPythonHere = "scripts need Python";

}  // namespace kvlab
