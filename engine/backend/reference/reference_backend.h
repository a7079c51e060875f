#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace kvlab {

// Every operation as plain loops on one thread, with sums in fp64: what the others are held to.
std::unique_ptr<Backend> MakeReferenceBackend();

}  // namespace kvlab
