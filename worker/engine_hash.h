#pragma once

namespace kvlab {

// A hash of every source that can change a figure. cmake/engine_hash.cmake writes its definition.
const char* EngineHash();

}  // namespace kvlab
