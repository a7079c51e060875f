#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/access/keyring.h"
#include "server/coordinator/coordinator.h"

namespace kvlab {

struct RpcOptions {
  std::optional<Keyring> keyring;  // If it is set, every call needs TLS and an access token.
  int most_watchers = 256;
};

// Serves a coordinator over gRPC on background threads, until this object is destroyed.
class RpcServer {
 public:
  // `address` is unix:PATH or HOST:PORT, where port 0 picks a free port. Throws kUnavailable if the
  // address is already in use.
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
