#include "worker/device/card_lock.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <optional>

#include "common/base/error.h"

namespace kvlab {
namespace {

sockaddr_un LockAddress(const std::string& card_id) {
  sockaddr_un address{.sun_family = AF_UNIX};
  ("kvlab-card-" + card_id).copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return address;
}

std::optional<int> HeldDescriptor(const std::string& card_id) {
  const sockaddr_un wanted = LockAddress(card_id);
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    sockaddr_un address{};
    socklen_t size = sizeof(address);
    if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
        std::memcmp(&address, &wanted, sizeof(address)) == 0) {
      return descriptor;
    }
  }
  return std::nullopt;
}

}  // namespace

bool HoldsCard(const std::string& card_id) { return HeldDescriptor(card_id).has_value(); }

bool LockCard(const std::string& card_id) {
  if (HoldsCard(card_id)) return true;
  const sockaddr_un address = LockAddress(card_id);
  // SOCK_CLOEXEC is left out so that the lock survives when the worker restarts itself by exec.
  const int descriptor = socket(AF_UNIX, SOCK_STREAM, 0);
  if (descriptor >= 0 &&
      bind(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    return true;
  }
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  if (cause == EADDRINUSE) return false;
  Fail(ErrorKind::kInternal, "cannot lock the GPU {}: {}", card_id, std::strerror(cause));
}

void UnlockCard(const std::string& card_id) {
  if (const std::optional<int> descriptor = HeldDescriptor(card_id)) close(*descriptor);
}

}  // namespace kvlab
