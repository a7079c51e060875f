#include "server/access/commands.h"

#include <algorithm>
#include <cctype>
#include <cstdio>

#include "common/wire/address.h"
#include "common/wire/credentials.h"

namespace kvlab {
namespace {

std::string_view PortOf(std::string_view address) { return address.substr(address.rfind(':') + 1); }

// Throws if `address` is a Unix socket, or has characters that are unsafe in a shell command.
void CheckPublicAddress(const std::string& address) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view(".:-_[]").find(c) != std::string_view::npos;
  };
  if (address.starts_with(kUnixPrefix) || !std::ranges::all_of(address, allowed)) {
    Refuse("cannot send rigs to {}: give --address HOST:PORT", Quoted(address));
  }
  CheckAddress(address, "send rigs to");
}

}  // namespace

void InitAccess(const Keyring& keyring, const std::string& address) {
  const std::string reached_at =
      address.empty() ? fmt::format("{}:{}", HostName(), PortOf(kDefaultAddress)) : address;
  CheckPublicAddress(reached_at);
  keyring.Create(reached_at);
  fmt::print("# The certificate is in {}. Start or restart the coordinator with --listen {}:{}\n",
             Printable(keyring.folder().string()), reached_at.starts_with('[') ? "[::]" : "0.0.0.0",
             PortOf(reached_at));
  AddToken(keyring, {"rigs", kWorkerRole}, reached_at);
  AddToken(keyring, {"clients", kClientRole}, reached_at);
}

void AddToken(const Keyring& keyring, const TokenHolder& holder, const std::string& address) {
  std::string server = address.empty() ? keyring.Address() : address;
  CheckPublicAddress(server);
  if (server.find('[') != std::string::npos) server = fmt::format("'{}'", server);
  const std::string certificate = keyring.LoadKeyPair().certificate;
  const std::string token = FormatToken({keyring.Add(holder), certificate});
  const std::string settings = fmt::format("KVLAB_SERVER={} KVLAB_TOKEN={}", server, token);
  if (holder.role == kWorkerRole) {
    fmt::print("# To join a rig (token {}, shown only now):\n{} kvlab-worker\n", holder.name,
               settings);
  } else {
    fmt::print("# To use kvctl (token {}, shown only now):\nexport {}\n", holder.name, settings);
  }
  if (std::fflush(stdout) != 0) {
    keyring.Revoke(holder.name);
    Fail(ErrorKind::kUnavailable, "cannot print the token {}, so it is not kept", holder.name);
  }
}

void ListTokens(const Keyring& keyring) {
  for (const auto& [name, role] : keyring.List()) fmt::print("{}\t{}\n", name, Printable(role));
}

}  // namespace kvlab
