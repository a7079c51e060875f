#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/access/keyring.h"
#include "server/coordinator/coordinator.h"

namespace kvlab {

struct RpcOptions {
  std::optional<Keyring> keyring;  // With one, every call needs TLS and a token.
  int most_watchers = 256;
};

// Serves a coordinator over gRPC, on threads of its own, for as long as it lives.
class RpcServer {
 public:
  // `address` is HOST:PORT, where port 0 means any free one, or unix:PATH. Throws kUnavailable if
  // it is taken.
  RpcServer(Coordinator& coordinator, const std::string& address, const RpcOptions& options = {});

  // Closes the coordinator and waits for the calls in progress.
  ~RpcServer();

  // Returns the address that it listens on, with the actual port in place of a port 0.
  const std::string& address() const { return address_; }

 private:
  struct Parts;

  Coordinator& coordinator_;
  std::string address_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace kvlab
