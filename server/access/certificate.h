#pragma once

#include <string>

namespace kvlab {

// A private key and its certificate, both as PEM text.
struct KeyPair {
  std::string private_key;
  std::string certificate;
};

// Makes a P-256 key and a self-signed certificate for kCertificateName that never expires.
KeyPair MakeKeyPair();

// Reads a private key and its certificate from one PEM text. If either is missing or they do not
// match, it throws an error that names `source` as the text's origin.
KeyPair ParseKeyPair(const std::string& pem, const std::string& source);

}  // namespace kvlab
