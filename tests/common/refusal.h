#pragma once

#include <string>

#include "common/base/error.h"

namespace kvlab {

// The message with which `action` refuses bad input; empty if it accepts it. Any other error
// passes through and fails the test.
template <typename Action>
std::string Refusal(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput) throw;
    return error.what();
  }
  return "";
}

}  // namespace kvlab
