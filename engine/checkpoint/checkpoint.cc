#include "engine/checkpoint/checkpoint.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>

#include "common/base/cache_files.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/hash.h"
#include "engine/checkpoint/mapped_file.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

// If stat() fails, the returned stamp's `text` is empty, and errno says why.
Stamp StampOfFile(const fs::path& file) {
  constexpr int kTimeGrainSeconds = 2;
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return {};
  return {fmt::format("{} {} {} {} {}.{} {}.{}", file.string(), status.st_dev, status.st_ino,
                      status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                      status.st_ctim.tv_sec, status.st_ctim.tv_nsec),
          std::time(nullptr) - status.st_ctim.tv_sec > kTimeGrainSeconds};
}

// Returns the file's SHA-256. A large file's hash is cached on disk until the file changes.
std::string ContentHash(const fs::path& file) {
  constexpr size_t kWorthSaving = 16 << 20;
  constexpr size_t kHashLength = 64;
  const Stamp stamp = StampOfFile(file);
  if (stamp.text.empty()) Refuse("cannot read {}: {}", file.string(), std::strerror(errno));
  std::error_code absent;
  if (fs::file_size(file, absent) < kWorthSaving || !stamp.settled) return Sha256OfFile(file);
  const fs::path saved = CacheFolder() / "file-hashes" / Sha256(stamp.text);
  if (fs::file_size(saved, absent) == kHashLength) return ReadFile(saved);
  std::string hash = Sha256OfFile(file);
  TryReplaceFile(saved, hash);
  return hash;
}

}  // namespace

std::string Checkpoint::Fingerprint(const std::function<void()>& before_each_file) const {
  std::string listing;
  for (const fs::path& file : Files()) {
    if (before_each_file) before_each_file();
    listing += fmt::format("{}  {}\n", ContentHash(file), file.filename().string());
  }
  return Sha256(listing);
}

Stamp Checkpoint::TakeStamp() const {
  Stamp stamp{std::to_string(FailedMappedReads())};
  try {
    for (const fs::path& file : Files()) {
      const Stamp own = StampOfFile(file);
      stamp = {stamp.text + '\n' + own.text, stamp.settled && own.settled};
    }
  } catch (const Error& error) {
    stamp.text += error.what();  // The weights are gone, or their index is half written.
  }
  return stamp;
}

std::optional<int32_t> BosOf(const ModelConfig& config, const Tokenizer& tokenizer) {
  if (tokenizer.bos() || !config.needs_bos) return tokenizer.bos();
  const AddedTokenIds& added = tokenizer.added_tokens();
  if (const auto named = added.find("<bos>"); named != added.end()) return named->second;
  if (std::ranges::any_of(added, [&](const auto& token) { return token.second == config.bos_id; }))
    return config.bos_id;
  Refuse(
      "this model needs a BOS token before a text, but its tokenizer adds none and has no <bos>, "
      "and its configuration has no bos_token_id that names one of the tokenizer's added tokens");
}

}  // namespace kvlab
