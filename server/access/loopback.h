#pragma once

#include <string>
#include <string_view>

namespace kvlab {

// Whether only this machine could reach a listener at HOST:PORT: all that HOST resolves to is
// loopback. Throws kUnavailable if it does not resolve.
bool ResolvesToLoopback(const std::string& address);

// Whether a caller, as gRPC names it ("ipv4:127.0.0.1:40000"), came by loopback or a Unix socket.
bool IsLocalPeer(std::string_view peer);

}  // namespace kvlab
