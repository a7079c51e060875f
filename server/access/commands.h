#pragma once

#include <string>

#include "server/access/keyring.h"

// `kvlab-server access ...`. Each prints to standard output.
namespace kvlab {

// Makes the certificate, a worker token and a client token. An empty `address` stands for this
// host's name and the default port.
void InitAccess(const Keyring& keyring, const std::string& address);

// An empty `address` stands for the one that InitAccess was given.
void AddToken(const Keyring& keyring, const TokenHolder& holder, const std::string& address);

void ListTokens(const Keyring& keyring);

}  // namespace kvlab
