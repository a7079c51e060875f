#include "common/wire/credentials.h"

#include <openssl/pem.h>

#include <algorithm>
#include <memory>
#include <sstream>

#include "common/base/files.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

constexpr std::string_view kPrefix = "kvlab1:";
constexpr size_t kPemLineBytes = 64;

std::string ToPem(std::string_view base64) {
  std::string pem = "-----BEGIN CERTIFICATE-----\n";
  for (size_t at = 0; at < base64.size(); at += kPemLineBytes) {
    pem += fmt::format("{}\n", base64.substr(at, kPemLineBytes));
  }
  return pem + "-----END CERTIFICATE-----\n";
}

bool IsCertificate(const std::string& pem) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(BIO_new_mem_buf(pem.c_str(), -1), BIO_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(
      PEM_read_bio_X509(input.get(), nullptr, nullptr, nullptr), X509_free);
  return certificate != nullptr;
}

Credentials ParseToken(const std::string& text, std::string_view source) {
  std::string token;
  std::istringstream(std::string(WithoutByteOrderMark(text))) >> token;
  const size_t colon = token.rfind(':');
  const bool is_ascii = std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; });
  if (token.starts_with(kPrefix) && std::ranges::count(token, ':') == 3 && is_ascii) {
    Credentials credentials{.bearer = token.substr(kPrefix.size(), colon - kPrefix.size()),
                            .certificate = ToPem(token.substr(colon + 1))};
    if (IsCertificate(credentials.certificate)) return credentials;
  }
  Refuse("{} does not hold a whole token; copy all of the word that starts with {}", source,
         kPrefix);
}

}  // namespace

std::string FormatToken(const Credentials& credentials) {
  std::string token = fmt::format("{}{}:", kPrefix, credentials.bearer);
  std::istringstream lines(credentials.certificate);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with('-')) token += line;
  }
  return token;
}

std::optional<Credentials> CredentialsFromEnvironment() {
  if (const auto token = Environment("KVLAB_TOKEN")) return ParseToken(*token, "KVLAB_TOKEN");
  const auto file = Environment("KVLAB_TOKEN_FILE");
  if (!file) return std::nullopt;
  if (file->starts_with(kPrefix)) Refuse("KVLAB_TOKEN_FILE takes a path; set KVLAB_TOKEN instead");
  return ParseToken(ReadFile(*file), *file);
}

}  // namespace kvlab
