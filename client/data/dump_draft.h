#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "common/reader/overrides.h"

namespace kvlab {

// The flags of `dump`, as they were typed.
struct DumpFlags {
  std::optional<std::string> span;
  std::optional<std::string> layers;
  std::optional<std::string> arm;
};

// Applies the overrides, and cuts the experiment down to one span, at most one arm, and what that
// arm needs. The result is named NAME-dump, to tell it from the experiment's runs.
Draft DumpDraft(Draft draft, Overrides overrides, const DumpFlags& flags,
                const std::filesystem::path& folder);

}  // namespace kvlab
