#include "server/access/certificate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>

#include "common/wire/credentials.h"

namespace kvlab {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;

void Require(bool succeeded) {
  if (succeeded) return;
  Fail(ErrorKind::kInternal, "cannot make a certificate: {}",
       ERR_error_string(ERR_get_error(), nullptr));
}

template <typename Write>
std::string Written(const Write& write) {
  const Bio output(BIO_new(BIO_s_mem()), BIO_free);
  Require(output && write(output.get()) == 1);
  char* bytes = nullptr;
  const size_t size = BIO_get_mem_data(output.get(), &bytes);
  return {bytes, size};
}

KeyPair ToPem(const Key& key, const Certificate& certificate) {
  const auto write_key = [&](BIO* output) {
    return PEM_write_bio_PrivateKey(output, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  };
  const auto write_certificate = [&](BIO* output) {
    return PEM_write_bio_X509(output, certificate.get());
  };
  return {.private_key = Written(write_key), .certificate = Written(write_certificate)};
}

}  // namespace

KeyPair MakeKeyPair() {
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  const Certificate certificate(X509_new(), X509_free);
  const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> host(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name,
                          fmt::format("DNS:{}", kCertificateName).c_str()),
      X509_EXTENSION_free);
  Require(key && certificate && host);

  X509* const fields = certificate.get();
  X509_NAME* const name = X509_get_subject_name(fields);
  Require(X509_set_version(fields, X509_VERSION_3));
  Require(ASN1_INTEGER_set(X509_get_serialNumber(fields), 1));
  // The certificate is valid at any date, so that a machine with a wrong clock is not locked out.
  Require(ASN1_TIME_set_string_X509(X509_getm_notBefore(fields), "19700101000000Z"));
  Require(ASN1_TIME_set_string_X509(X509_getm_notAfter(fields), "99991231235959Z"));
  Require(X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                     reinterpret_cast<const unsigned char*>(kCertificateName), -1,
                                     -1, 0));
  Require(X509_set_issuer_name(fields, name));
  Require(X509_add_ext(fields, host.get(), -1));
  Require(X509_set_pubkey(fields, key.get()));
  Require(X509_sign(fields, key.get(), EVP_sha256()) > 0);
  return ToPem(key, certificate);
}

KeyPair ParseKeyPair(const std::string& pem, const std::string& source) {
  const auto input = [&] { return Bio(BIO_new_mem_buf(pem.c_str(), -1), BIO_free); };
  const Key key(PEM_read_bio_PrivateKey(input().get(), nullptr, nullptr, nullptr), EVP_PKEY_free);
  const Certificate certificate(PEM_read_bio_X509(input().get(), nullptr, nullptr, nullptr),
                                X509_free);
  if (!key || !certificate || X509_check_private_key(certificate.get(), key.get()) != 1) {
    Refuse("{} does not hold a private key and its certificate", source);
  }
  return ToPem(key, certificate);
}

}  // namespace kvlab
