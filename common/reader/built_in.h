#pragma once

#include <span>
#include <string_view>

#include "common/quantizer/quantizer.h"
#include "common/reader/toml_tree.h"

namespace kvlab {

struct BuiltIn {
  std::string_view name;
  std::string_view text;
};

// Returns the files in experiments/, which are compiled in. Their names have no ".toml".
std::span<const BuiltIn> BuiltIns();

// Returns the compiled-in texts of common/reader/texts/, which users name as in "kvlab:prose".
std::span<const BuiltIn> BuiltInTexts();

struct Preset {
  std::string name;  // In lower case.
  std::string description;
  TomlValue keys;
  TomlValue values;

  const TomlValue& form(Side side) const { return side == Side::kKeys ? keys : values; }
};

const std::vector<Preset>& Presets();

}  // namespace kvlab
