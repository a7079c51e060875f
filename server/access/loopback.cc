#include "server/access/loopback.h"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <memory>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

bool IsLoopback(const addrinfo& entry) {
  if (entry.ai_family == AF_INET) {
    const in_addr& host = reinterpret_cast<const sockaddr_in*>(entry.ai_addr)->sin_addr;
    return ntohl(host.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  if (entry.ai_family != AF_INET6) return false;
  const in6_addr& host = reinterpret_cast<const sockaddr_in6*>(entry.ai_addr)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&host) ||
         (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == IN_LOOPBACKNET);
}

}  // namespace

bool ResolvesToLoopback(const std::string& address) {
  std::string host = address.substr(0, address.rfind(':'));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  addrinfo* first = nullptr;
  const addrinfo any_family{};
  if (const int error = getaddrinfo(host.c_str(), nullptr, &any_family, &first); error != 0) {
    Fail(ErrorKind::kUnavailable, "cannot listen on {}: {}", Printable(address),
         gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (!IsLoopback(*entry)) return false;
  }
  return true;
}

bool IsLocalPeer(std::string_view peer) {
  constexpr std::array kLocal{"unix:", "ipv4:127.", "ipv6:[::1]:", "ipv6:%5B::1%5D:"};
  return std::ranges::any_of(kLocal, [&](const char* start) { return peer.starts_with(start); });
}

}  // namespace kvlab
