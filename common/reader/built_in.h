#pragma once

#include <span>
#include <string_view>

#include "common/quantizer/quantizer.h"
#include "common/reader/toml_tree.h"

// The experiments, texts and presets that are compiled into the programs.
namespace kvlab {

struct BuiltIn {
  std::string_view name;
  std::string_view text;
};

// The files of experiments/, each named without its ".toml".
std::span<const BuiltIn> BuiltIns();

// The files of common/reader/texts/. A source names one as, for example, "kvlab:prose".
std::span<const BuiltIn> BuiltInTexts();

// A published cache format, written as the quantizers of an experiment file.
struct Preset {
  std::string name;  // In lower case.
  std::string description;
  TomlValue keys;
  TomlValue values;

  const TomlValue& form(Side side) const { return side == Side::kKeys ? keys : values; }
};

// The presets of presets.toml, in its order.
const std::vector<Preset>& Presets();

}  // namespace kvlab
