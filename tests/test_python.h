#pragma once

#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>

#include "common/base/files.h"

namespace kvlab {

inline constexpr const char* kNoTestPython =
    "KVLAB_PYTHON, or else each python3 on PATH, lacks numpy";

// KVLAB_PYTHON, or else the first python3 on PATH that has numpy. Empty if it has not.
inline std::optional<std::string> TestPython() {
  const auto has_numpy = [](const std::string& python) {
    setenv("KVLAB_CANDIDATE", python.c_str(), 1);
    return std::system(R"("$KVLAB_CANDIDATE" -c 'import numpy' 2>/dev/null)") == 0;
  };
  if (auto named = Environment("KVLAB_PYTHON")) return has_numpy(*named) ? named : std::nullopt;
  std::istringstream folders(Environment("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (has_numpy(folder + "/python3")) return folder + "/python3";
  }
  return std::nullopt;
}

}  // namespace kvlab
