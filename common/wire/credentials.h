#pragma once

#include <optional>
#include <string>

#include "common/base/error.h"

namespace kvlab {

// Every coordinator's certificate has this host name. A client trusts only that one certificate,
// and checks this name instead of the address that it connected to.
inline constexpr const char* kCertificateName = "kvlab-server";

// The contents of an access token, such as the one in the environment variable KVLAB_TOKEN.
struct Credentials {
  std::string bearer;       // NAME:SECRET, which is sent with each call.
  std::string certificate;  // The coordinator's TLS certificate, in PEM format.
};

// Thrown when the token, the certificate or the protocol version is wrong. Retrying cannot help.
class AccessDenied : public Error {
 public:
  explicit AccessDenied(const std::string& message) : Error(ErrorKind::kBadInput, message) {}
};

// Returns the token as kvlab1:NAME:SECRET:CERTIFICATE, which needs no quotes in a shell.
std::string FormatToken(const Credentials& credentials);

// Returns the credentials in KVLAB_TOKEN, or else in the file at KVLAB_TOKEN_FILE, or nothing if
// neither is set. Refuses a damaged token without quoting it.
std::optional<Credentials> CredentialsFromEnvironment();

}  // namespace kvlab
