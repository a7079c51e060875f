#pragma once

#include <optional>
#include <string>

#include "common/base/error.h"

namespace kvlab {

// The only name in a coordinator's certificate. Callers trust that one certificate and check this
// name in place of the one that they dialled.
inline constexpr const char* kCertificateName = "kvlab-server";

// What KVLAB_TOKEN holds.
struct Credentials {
  std::string bearer;       // NAME:SECRET, which is sent with each call.
  std::string certificate;  // The coordinator's, as PEM.
};

// The token, the certificate or the version is wrong, so trying again cannot help.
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
