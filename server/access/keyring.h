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

// A coordinator's key, certificate and token hashes, in a private folder beside its database.
// Nothing is cached and each token is one file, so a change holds at once in every process.
class Keyring {
 public:
  explicit Keyring(const std::filesystem::path& database);

  const std::filesystem::path& folder() const { return folder_; }
  bool Exists() const;

  // Makes the folder and the certificate. `address` is where others reach the coordinator.
  void Create(const std::string& address) const;

  // These refuse if the folder does not exist.
  KeyPair LoadKeyPair() const;
  std::string Address() const;
  std::vector<TokenHolder> List() const;  // By name.
  // Makes a token, and returns it as NAME:SECRET. Only a hash is stored, so it cannot be had again.
  std::string Add(const TokenHolder& holder) const;
  void Revoke(const std::string& name) const;

  // Returns who holds the token `bearer` (NAME:SECRET), or nothing if it is unknown or revoked.
  // Throws kUnavailable if it cannot tell.
  std::optional<TokenHolder> Find(std::string_view bearer) const;

 private:
  // Returns the path of `name` in the keyring's folder. Refuses if that folder does not exist.
  std::filesystem::path Inside(std::string_view name) const;

  std::filesystem::path folder_;
};

}  // namespace kvlab
