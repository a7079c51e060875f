#include "common/base/hash.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>
#include <vector>

#include "common/base/error.h"

namespace kvlab {
namespace {

class Digest {
 public:
  explicit Digest(const EVP_MD* kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
    Check(context_ ? EVP_DigestInit_ex(context_.get(), kind, nullptr) : 0);
  }

  Digest& Add(std::string_view bytes) {
    Check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
    return *this;
  }

  Digest& AddFile(const std::filesystem::path& file) {
    std::ifstream stream(file, std::ios::binary);
    std::vector<char> chunk(size_t{1} << 20);
    while (stream.read(chunk.data(), std::ssize(chunk)) || stream.gcount() > 0) {
      Add({chunk.data(), static_cast<size_t>(stream.gcount())});
    }
    if (!stream.eof()) Refuse("cannot read {}: {}", file.string(), std::strerror(errno));
    return *this;
  }

  std::string Hex() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    Check(EVP_DigestFinal_ex(context_.get(), digest.data(), &size));
    return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + size, ""));
  }

 private:
  static void Check(int status) {
    if (status != 1) Fail(ErrorKind::kInternal, "OpenSSL could not compute a hash");
  }

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

}  // namespace

std::string Sha256(std::string_view bytes) { return Digest(EVP_sha256()).Add(bytes).Hex(); }

std::string Sha256OfFile(const std::filesystem::path& file) {
  return Digest(EVP_sha256()).AddFile(file).Hex();
}

std::string GitBlobSha1OfFile(const std::filesystem::path& file) {
  const std::string header = fmt::format("blob {}", std::filesystem::file_size(file)) + '\0';
  return Digest(EVP_sha1()).Add(header).AddFile(file).Hex();
}

}  // namespace kvlab
