#pragma once

#include "common/reader/quantizer_reader.h"

namespace kvlab {

Eviction ReadEviction(const Fields& owner, QuantizerReader& quantizers);

}  // namespace kvlab
