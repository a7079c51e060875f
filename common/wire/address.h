#pragma once

#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <string_view>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {

// By default, a coordinator listens at this address and a worker connects to it.
inline constexpr const char* kDefaultAddress = "127.0.0.1:7461";

inline constexpr std::string_view kUnixPrefix = "unix:";

inline std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Refuses an address that is not HOST:PORT or unix:PATH. The port is required, because gRPC would
// default to 443. The error starts with "cannot ACTION".
inline void CheckAddress(std::string_view address, std::string_view action) {
  if (address.starts_with(kUnixPrefix)) {
    constexpr size_t kLongestPath = sizeof(sockaddr_un::sun_path) - 1;
    const size_t length = address.size() - kUnixPrefix.size();
    if (length > 0 && length <= kLongestPath) return;
    Refuse("cannot {} {}: a socket's path takes 1 to {} bytes", action, Quoted(address),
           kLongestPath);
  }
  const size_t colon = address.rfind(':');
  if (colon != std::string_view::npos && colon > 0 && address.find('/') == std::string_view::npos) {
    const char* end = address.data() + address.size();
    uint16_t port = 0;
    const auto [stop, error] = std::from_chars(address.data() + colon + 1, end, port);
    if (error == std::errc() && stop == end) return;
  }
  Refuse("cannot {} {}: give HOST:PORT, with a port up to 65535, or unix:PATH", action,
         Quoted(address));
}

}  // namespace kvlab
