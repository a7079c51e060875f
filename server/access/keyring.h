#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/access/certificate.h"

namespace kvlab {

inline constexpr const char* kWorkerRole = "worker";
inline constexpr const char* kClientRole = "client";

struct TokenHolder {
  std::string name;
  std::string role;
};

// Stores a coordinator's TLS key, certificate and hashed access tokens in a private folder beside
// its database. Nothing is cached, so adding or revoking a token affects a running server at once.
class Keyring {
 public:
  explicit Keyring(const std::filesystem::path& database);

  const std::filesystem::path& folder() const { return folder_; }
  bool Exists() const;

  // Makes the folder and the certificate. `address` is where others reach the coordinator.
  void Create(const std::string& address) const;

  // The next five methods throw if the keyring's folder does not exist.
  KeyPair LoadKeyPair() const;
  std::string Address() const;
  std::vector<TokenHolder> List() const;  // The list is sorted by name.
  // Makes an access token and returns it as NAME:SECRET. Only the secret's hash is stored.
  std::string Add(const TokenHolder& holder) const;
  void Revoke(const std::string& name) const;

  // Returns who holds the access token `bearer` (NAME:SECRET), or nothing if it is unknown or
  // revoked. Throws kUnavailable if the token's file cannot be read.
  std::optional<TokenHolder> Find(std::string_view bearer) const;

 private:
  // Returns the path of `name` in the keyring's folder. Throws if that folder does not exist.
  std::filesystem::path Inside(std::string_view name) const;

  std::filesystem::path folder_;
};

}  // namespace kvlab
