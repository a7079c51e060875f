#pragma once

#include <string>
#include <string_view>

namespace kvlab {

// Whether the host in HOST:PORT resolves only to loopback addresses, which other machines cannot
// reach. Throws kUnavailable if the host does not resolve.
bool ResolvesToLoopback(const std::string& address);

// Whether a gRPC peer, such as "ipv4:127.0.0.1:40000", connected over loopback or a Unix socket.
bool IsLocalPeer(std::string_view peer);

}  // namespace kvlab
