#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace kvlab {

// Makes the backend that the self-check compares the others with. It runs every operation as plain
// loops on one thread, and sums in fp64.
std::unique_ptr<Backend> MakeReferenceBackend();

}  // namespace kvlab
