#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/reader/parser.h"

namespace kvlab {

// The flags of `submit` and `run`, as they were typed.
struct Overrides {
  std::optional<std::string> model;
  std::optional<std::string> weights;
  std::optional<std::string> rope;
  std::vector<std::string> text;  // One item for each --text, in order.
  std::vector<std::string> calibration;
  std::optional<std::string> context;
  std::optional<std::string> scored;
  std::optional<std::string> ends;
  std::optional<std::string> recall;
  std::optional<std::string> arms;
  bool smoke = false;
  std::optional<std::string> samples;

  bool operator==(const Overrides&) const = default;
};

// Applies the flags and checks the result. A flag that repeats the file's value changes nothing,
// and a flag wins over what --smoke would set. Relative paths start from `folder`.
Draft ApplyOverrides(Draft draft, const Overrides& overrides, const std::filesystem::path& folder);

}  // namespace kvlab
