#pragma once

#include "common/error.h"

namespace kvlab {

enum class ExitCode { kDone = 0, kFailed = 1, kBadInput = 2, kVerdictFail = 3 };

inline ExitCode ExitCodeOf(ErrorKind kind) {
  return kind == ErrorKind::kBadInput ? ExitCode::kBadInput : ExitCode::kFailed;
}

}  // namespace kvlab
