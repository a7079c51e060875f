#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "common/reader/overrides.h"

namespace kvlab {

struct DumpFlags {
  std::optional<std::string> span;
  std::optional<std::string> layers;
  std::optional<std::string> arm;
};

// Turns an experiment into a request for a dump, which saves one span's cache to files. It applies
// the overrides, keeps one span and at most one arm, and appends "-dump" to the name.
Draft DumpDraft(Draft draft, Overrides overrides, const DumpFlags& flags,
                const std::filesystem::path& folder);

}  // namespace kvlab
