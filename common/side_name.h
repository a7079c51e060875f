#pragma once

#include "common/quantizer.h"

namespace kvlab {

// As experiment files, tables and scripts spell it.
inline const char* SideName(Side side) { return side == Side::kKeys ? "keys" : "values"; }

}  // namespace kvlab
