#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace kvlab {

enum class ErrorKind {
  kBadInput,     // The request is at fault: trying again cannot help.
  kOutOfMemory,  // The machine lacks memory for it.
  kUnavailable,  // The network, a device or another program failed: it may work later.
  kCancelled,    // The work is no longer wanted.
  kInternal,     // A fault of kvlab itself.
  kNotHere,      // This rig lacks the model, or may not read it. Another rig may have it.
};

// The one exception type. Its message is a single line that a user can act on.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <typename... Args>
[[noreturn]] void Fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

// Fails with kBadInput.
template <typename... Args>
[[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) {
  Fail(ErrorKind::kBadInput, format, std::forward<Args>(args)...);
}

}  // namespace kvlab
