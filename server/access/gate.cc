#include "server/access/gate.h"

#include <grpcpp/security/auth_metadata_processor.h>

#include "common/wire/credentials.h"

namespace kvlab {
namespace {

using Headers = std::multimap<grpc::string_ref, grpc::string_ref>;

std::string_view Header(const Headers& headers, const char* name) {
  const auto found = headers.find(name);
  if (found == headers.end()) return {};
  return {found->second.data(), found->second.size()};
}

std::string_view BearerIn(const Headers& headers) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view value = Header(headers, "authorization");
  return value.starts_with(kScheme) ? value.substr(kScheme.size()) : std::string_view();
}

TokenHolder Identify(const Keyring& keyring, const Headers& headers) {
  const std::string_view bearer = BearerIn(headers);
  if (bearer.empty()) throw AccessDenied("the call has no token");
  if (auto holder = keyring.Find(bearer)) return *std::move(holder);
  throw AccessDenied("the token is unknown or revoked; `kvlab-server access add` makes a new one");
}

// Whether an access token with this role may call the gRPC method. Even the health and reflection
// services need some token, because otherwise anyone could send them a message of any size.
bool MayCall(std::string_view role, std::string_view method) {
  if (method.starts_with("/kvlab.v1.Lab/")) return role == kClientRole;
  if (method.starts_with("/kvlab.v1.JobQueue/")) return role == kWorkerRole;
  return method.starts_with("/grpc.health.") || method.starts_with("/grpc.reflection.");
}

class TokenCheck final : public grpc::AuthMetadataProcessor {
 public:
  explicit TokenCheck(Keyring keyring) : keyring_(std::move(keyring)) {}

  // If this returned true, gRPC would start threads for callers that are not yet authenticated.
  bool IsBlocking() const override { return false; }

  grpc::Status Process(const Headers& headers, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    try {
      const TokenHolder holder = Identify(keyring_, headers);
      if (MayCall(holder.role, Header(headers, ":path"))) return grpc::Status::OK;
      return {grpc::StatusCode::PERMISSION_DENIED,
              fmt::format("{} is a {} token, which is only for {}", holder.name, holder.role,
                          holder.role == kWorkerRole ? "kvlab-worker" : "kvctl")};
    } catch (const AccessDenied& error) {
      return {grpc::StatusCode::UNAUTHENTICATED, error.what()};
    } catch (const std::exception& error) {
      return {grpc::StatusCode::UNAVAILABLE, error.what()};
    }
  }

 private:
  Keyring keyring_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> Gate::MakeCredentials() const {
  if (!keyring_) return grpc::InsecureServerCredentials();
  const KeyPair keys = keyring_->LoadKeyPair();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({keys.private_key, keys.certificate});
  auto credentials = grpc::SslServerCredentials(options);
  credentials->SetAuthMetadataProcessor(std::make_shared<TokenCheck>(*keyring_));
  return credentials;
}

bool Gate::StillAdmits(const grpc::ServerContext& context) const {
  try {
    Recheck(context);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Gate::Recheck(const grpc::ServerContext& context) const {
  if (keyring_) Identify(*keyring_, context.client_metadata());
}

std::string Gate::WorkerId(const grpc::ServerContext& context, const std::string& claimed) const {
  if (!keyring_ || claimed.empty()) return claimed;
  return fmt::format("{}:{}", Identify(*keyring_, context.client_metadata()).name, claimed);
}

}  // namespace kvlab
