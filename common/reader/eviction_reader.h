#pragma once

#include "common/reader/quantizer_reader.h"

namespace kvlab {

// Reads the table `evict` of an arm or a layer rule.
Eviction ReadEviction(const Fields& owner, QuantizerReader& quantizers);

}  // namespace kvlab
