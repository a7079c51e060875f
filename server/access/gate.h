#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "server/access/keyring.h"

namespace kvlab {

// Authenticates and authorizes gRPC calls against a Keyring, which holds the TLS key and the access
// tokens. Without one, it allows every call and uses no TLS.
class Gate {
 public:
  explicit Gate(std::optional<Keyring> keyring) : keyring_(std::move(keyring)) {}

  // Returns credentials that check each call's access token and role before its message is read.
  std::shared_ptr<grpc::ServerCredentials> MakeCredentials() const;

  // These check that a long-running call's access token is still valid. If it was revoked or cannot
  // be checked, StillAdmits returns false and Recheck throws (AccessDenied if it was revoked).
  bool StillAdmits(const grpc::ServerContext& context) const;
  void Recheck(const grpc::ServerContext& context) const;

  // Returns the id that a worker `claimed`, prefixed with the name of its access token. The prefix
  // stops a caller from posing as a worker that uses a different token. If there is no Keyring, or
  // the id is empty, it gets no prefix.
  std::string WorkerId(const grpc::ServerContext& context, const std::string& claimed) const;

 private:
  std::optional<Keyring> keyring_;
};

}  // namespace kvlab
