#pragma once

#include <string>
#include <vector>

#include "common/quantizer/quantizer.h"
#include "common/reader/toml_tree.h"

namespace kvlab {

// A published format, as the quantizers that an experiment file would spell out.
struct Preset {
  std::string name;  // In lower case.
  std::string description;
  TomlValue keys;
  TomlValue values;

  const TomlValue& form(Side side) const { return side == Side::kKeys ? keys : values; }
};

// Those of presets.toml, in its order.
const std::vector<Preset>& Presets();

}  // namespace kvlab
