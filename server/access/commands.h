#pragma once

#include <string>

#include "server/access/keyring.h"

// These functions implement the subcommands of `kvlab-server access`, and print to standard output.
namespace kvlab {

// Makes the TLS certificate and one access token each for workers and clients. `address` is where
// they reach the coordinator. If it is empty, this host's name and the default port are used.
void InitAccess(const Keyring& keyring, const std::string& address);

// Makes an access token and prints how to use it. An empty `address` means InitAccess's address.
void AddToken(const Keyring& keyring, const TokenHolder& holder, const std::string& address);

void ListTokens(const Keyring& keyring);

}  // namespace kvlab
