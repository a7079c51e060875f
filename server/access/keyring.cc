#include "server/access/keyring.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <sstream>

#include "common/base/descriptor.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestName = 64;
constexpr const char* kKeyFile = "private.pem";
constexpr const char* kAddressFile = "address";
constexpr const char* kTokenFolder = "tokens";

// Whether `name` is valid for an access token. It must be safe in a file name and a shell command.
bool IsName(std::string_view name) {
  const auto alphanumeric = [](unsigned char c) { return std::isalnum(c) != 0; };
  const auto allowed = [&](char c) { return alphanumeric(c) || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name.size() <= kLongestName && alphanumeric(name[0]) &&
         std::ranges::all_of(name, allowed);
}

// Returns 256 random bits as hex. A secret this long cannot be guessed, so its hash needs no salt.
std::string RandomHex() {
  std::array<unsigned char, 32> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) {
    Fail(ErrorKind::kInternal, "OpenSSL has no random numbers");
  }
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

void Sync(const fs::path& folder) { CheckFile(Descriptor(folder, O_RDONLY).Sync(), folder); }

void WritePrivately(const fs::path& path, const std::string& text) {
  const Descriptor file(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  CheckFile(file.WriteAt(0, text) && file.Sync(), path);
}

// Calls `write` to create a file or folder under a temporary name, then renames that to `path`.
// Returns false if `path` already exists.
template <typename Write>
bool Publish(const fs::path& path, const Write& write) {
  const fs::path draft = path.parent_path() / ("." + RandomHex());
  try {
    write(draft);
    if (!RenameWithoutReplacing(draft, path)) {
      CheckFile(errno == EEXIST, path);
      fs::remove_all(draft);
      return false;
    }
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    throw;
  }
  Sync(path.parent_path());
  return true;
}

// Each access token has a file that holds its role and the hash of its secret, on one line.
struct Record {
  std::string role;
  std::string sha256;
};

// Reads an access token's file, or returns nothing if it is missing. Any other error throws,
// because a passing disk fault that looked like a revoked token would make every worker exit.
std::optional<Record> ReadRecord(const fs::path& path) {
  const Descriptor file(path, O_RDONLY);
  if (!file && errno == ENOENT) return std::nullopt;
  std::array<char, 128> line{};
  const ssize_t size = file ? read(file.get(), line.data(), line.size()) : -1;
  CheckFile(size >= 0, path.filename(), "read the token");
  Record record;
  std::istringstream(std::string(line.data(), size)) >> record.role >> record.sha256;
  return record;
}

}  // namespace

Keyring::Keyring(const fs::path& database) {
  std::error_code error;
  folder_ = fs::weakly_canonical(fs::current_path() / database, error).concat(".access");
  if (error) Refuse("cannot use {}: {}", database.string(), error.message());
}

bool Keyring::Exists() const { return fs::exists(folder_); }

fs::path Keyring::Inside(std::string_view name) const {
  if (!Exists()) {
    Refuse("there is no {}; run `kvlab-server access init`, or give the server's --db",
           folder_.string());
  }
  return folder_ / name;
}

void Keyring::Create(const std::string& address) const {
  const KeyPair keys = MakeKeyPair();
  fs::create_directories(folder_.parent_path());
  const bool created = Publish(folder_, [&](const fs::path& draft) {
    for (const fs::path& folder : {draft, draft / kTokenFolder}) {
      CheckFile(mkdir(folder.c_str(), S_IRWXU) == 0, folder_, "create");
    }
    WritePrivately(draft / kKeyFile, keys.private_key + keys.certificate);
    WritePrivately(draft / "certificate.pem", keys.certificate);  // For other gRPC tools.
    WritePrivately(draft / kAddressFile, address);
    Sync(draft);
  });
  if (!created) {
    Refuse("{} exists already; `kvlab-server access add` makes another token", folder_.string());
  }
}

KeyPair Keyring::LoadKeyPair() const {
  const fs::path file = Inside(kKeyFile);
  return ParseKeyPair(ReadFile(file), file.string());
}

std::string Keyring::Address() const {
  std::string address;
  std::istringstream(ReadFile(Inside(kAddressFile))) >> address;
  return address;
}

std::vector<TokenHolder> Keyring::List() const {
  std::vector<TokenHolder> holders;
  for (const fs::directory_entry& entry : fs::directory_iterator(Inside(kTokenFolder))) {
    const fs::path& file = entry.path();
    if (!IsName(file.filename().string())) continue;
    if (const auto record = ReadRecord(file)) holders.push_back({file.filename(), record->role});
  }
  std::ranges::sort(holders, {}, &TokenHolder::name);
  return holders;
}

std::string Keyring::Add(const TokenHolder& holder) const {
  if (!IsName(holder.name)) {
    Refuse("cannot name a token {}: use 1 to {} letters, digits and, after the first, . _ or -",
           Quoted(holder.name), kLongestName);
  }
  const std::string secret = RandomHex();
  const bool added = Publish(Inside(kTokenFolder) / holder.name, [&](const fs::path& draft) {
    WritePrivately(draft, fmt::format("{} {}\n", holder.role, Sha256(secret)));
  });
  if (!added) Refuse("there is already a token {}; revoke it first", Quoted(holder.name));
  return fmt::format("{}:{}", holder.name, secret);
}

void Keyring::Revoke(const std::string& name) const {
  const fs::path tokens = Inside(kTokenFolder);
  if (!IsName(name) || !fs::remove(tokens / name)) {
    // The message does not repeat `name`, in case the user typed the secret token by mistake.
    Refuse("no token has that name; `kvlab-server access list` shows the names");
  }
  Sync(tokens);
}

std::optional<TokenHolder> Keyring::Find(std::string_view bearer) const {
  const size_t colon = bearer.find(':');
  const std::string name(bearer.substr(0, colon));
  if (colon == std::string_view::npos || !IsName(name)) return std::nullopt;
  const std::string sha256 = Sha256(bearer.substr(colon + 1));
  const std::optional<Record> record = ReadRecord(folder_ / kTokenFolder / name);
  if (!record || record->sha256.size() != sha256.size() ||
      CRYPTO_memcmp(record->sha256.data(), sha256.data(), sha256.size()) != 0) {
    return std::nullopt;
  }
  return TokenHolder{name, record->role};
}

}  // namespace kvlab
