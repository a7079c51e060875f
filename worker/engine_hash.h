#pragma once

namespace kvlab {

// Returns a hash of the sources that can affect a result. cmake/engine_hash.cmake generates it.
const char* EngineHash();

}  // namespace kvlab
