#pragma once

#include "common/base/error.h"
#include "common/job/not_here.h"

namespace kvlab {

enum class ExitCode { kDone = 0, kFailed = 1, kBadInput = 2, kVerdictFail = 3 };

inline ExitCode ExitCodeOf(const Error& error) {
  const auto says = [&](std::string_view words) {
    return std::string_view(error.what()).find(words) != std::string_view::npos;
  };
  const bool no_such_model =
      error.kind() == ErrorKind::kNotHere && !says(kCannotFetchHere) && !says(kNoPythonHere);
  return error.kind() == ErrorKind::kBadInput || no_such_model ? ExitCode::kBadInput
                                                               : ExitCode::kFailed;
}

}  // namespace kvlab
