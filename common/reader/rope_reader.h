#pragma once

#include <string>

#include "common/reader/fields.h"

// Neither function checks ranges: CheckExperiment() does.
namespace kvlab {

// The `rope` of a [model] table, in kvlab's spelling or in that of transformers.
RopeScaling ReadRope(const Fields& model);

// The value of --rope: the inverse of RopeText().
RopeScaling ParseRopeFlag(const std::string& text);

}  // namespace kvlab
