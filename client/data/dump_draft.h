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

// ApplyOverrides(), for a dump: what is left is one span, at most one arm, and what that arm needs.
// It is named NAME-dump, to tell it from the experiment's runs.
Draft DumpDraft(Draft draft, Overrides overrides, const DumpFlags& flags,
                const std::filesystem::path& folder);

}  // namespace kvlab
