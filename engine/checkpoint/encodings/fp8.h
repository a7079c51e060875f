#pragma once

#include "engine/checkpoint/encoding.h"

namespace kvlab {

// Returns the FP8 encoding, so that another encoding can pass its FP8 modules on to it. `block` is
// the setting in config.json that gives how many rows and columns share a scale. It may be absent.
std::unique_ptr<WeightEncoding> MakeFp8EncodingWith(const JsonField& block);

}  // namespace kvlab
