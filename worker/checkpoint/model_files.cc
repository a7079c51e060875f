#include "worker/checkpoint/model_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <ctime>
#include <vector>

#include "common/error.h"
#include "common/fetch/cache_files.h"
#include "common/fetch/hub.h"
#include "common/files.h"
#include "common/hash.h"
#include "worker/checkpoint/config.h"
#include "worker/checkpoint/safetensors.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";

ModelFiles CheckFolder(const fs::path& folder, const RopeScaling& rope) {
  std::error_code unreadable;
  if (!fs::is_directory(folder, unreadable)) {
    Fail(ErrorKind::kNotHere, "the model {} is not a folder on the worker's machine",
         folder.string());
  }
  if (access((folder / kConfigFile).c_str(), R_OK) != 0) {
    const int cause = errno;
    Fail(ErrorKind::kNotHere, "cannot read {}: {}", (folder / kConfigFile).string(),
         std::strerror(cause));
  }
  ParseModelConfig(ReadFile(folder / kConfigFile), rope);
  return {folder, ""};
}

void FetchWeights(HubSnapshot& snapshot, const std::string& id) {
  const std::string single(kSingleWeightsFile);
  const std::string index(kWeightsIndexFile);
  // With an index in the cache there is no need to ask for the single file, so it works offline.
  if ((snapshot.IsCached(single) || !snapshot.IsCached(index)) && snapshot.TryFetch(single)) return;
  if (!snapshot.TryFetch(index)) {
    Refuse("{} has neither {} nor {}; weights must be in the safetensors format", id, single,
           index);
  }
  for (const std::string& shard : WeightFileNames(snapshot.folder())) snapshot.Fetch(shard);
}

// A large file's hash is remembered in the cache, under a name that any change to it alters.
std::string ContentHash(const fs::path& file) {
  constexpr int64_t kWorthRemembering = 16 << 20;
  constexpr int kTimeGrainSeconds = 2;  // A second write this soon might leave the times alone.
  constexpr size_t kHashLength = 64;

  struct stat status {};
  if (stat(file.c_str(), &status) != 0) {
    Refuse("cannot read {}: {}", file.string(), std::strerror(errno));
  }
  if (status.st_size < kWorthRemembering ||
      std::time(nullptr) - status.st_ctim.tv_sec <= kTimeGrainSeconds) {
    return Sha256OfFile(file);
  }
  const fs::path note =
      CacheFolder() / "file-hashes" /
      Sha256(fmt::format("{} {} {} {} {}.{} {}.{}", file.string(), status.st_dev, status.st_ino,
                         status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                         status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
  std::error_code absent;
  if (fs::file_size(note, absent) == kHashLength) return ReadFile(note);
  std::string hash = Sha256OfFile(file);
  TryReplaceFile(note, hash);
  return hash;
}

}  // namespace

ModelFiles LocateModel(const ModelSpec& spec, const DownloadProgress& progress) {
  if (spec.is_folder()) return CheckFolder(spec.source, spec.rope);
  HubSnapshot snapshot(HubSettings::FromEnvironment(), spec.source, spec.revision, progress);
  ParseModelConfig(ReadFile(snapshot.Fetch(kConfigFile)), spec.rope);
  snapshot.Fetch(kTokenizerFile);
  FetchWeights(snapshot, spec.source);
  return {snapshot.folder(), snapshot.commit()};
}

std::string Fingerprint(const fs::path& folder, const std::function<void()>& before_file) {
  std::vector<std::string> names = WeightFileNames(folder);
  names.insert(names.begin(), {kConfigFile, kTokenizerFile});
  std::string listing;
  for (const std::string& name : names) {
    if (before_file) before_file();
    listing += fmt::format("{}  {}\n", ContentHash(folder / name), name);
  }
  return Sha256(listing);
}

}  // namespace kvlab
