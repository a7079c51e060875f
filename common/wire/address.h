#pragma once

namespace kvlab {

// Where a coordinator listens, and a worker looks for one, unless told otherwise. An address is
// HOST:PORT or unix:PATH.
inline constexpr const char* kDefaultAddress = "127.0.0.1:7461";

}  // namespace kvlab
