#pragma once

#include <string>

namespace kvlab {

// A private key and its certificate, both as PEM text.
struct KeyPair {
  std::string private_key;
  std::string certificate;
};

// A new P-256 key and its self-signed certificate for kCertificateName, which never expires.
KeyPair MakeKeyPair();

// Splits a text that holds both. Refuses one that lacks either, or whose two do not match; the
// message names `source`.
KeyPair ParseKeyPair(const std::string& pem, const std::string& source);

}  // namespace kvlab
