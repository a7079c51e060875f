#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "server/access/keyring.h"

namespace kvlab {

// Decides who may call what. With no keyring, anyone may call anything, without TLS.
class Gate {
 public:
  explicit Gate(std::optional<Keyring> keyring) : keyring_(std::move(keyring)) {}

  // These check each call's token and role from its headers, before its message is read.
  std::shared_ptr<grpc::ServerCredentials> MakeCredentials() const;

  // For a call that lasts. If its token has been revoked since it began, StillAdmits is false and
  // Recheck throws AccessDenied. Only Recheck throws if it cannot tell.
  bool StillAdmits(const grpc::ServerContext& context) const;
  void Recheck(const grpc::ServerContext& context) const;

  // The id that the coordinator knows a worker by. It includes the token's name, so that no token
  // can renew or report the attempts of another.
  std::string WorkerId(const grpc::ServerContext& context, const std::string& claimed) const;

 private:
  std::optional<Keyring> keyring_;
};

}  // namespace kvlab
