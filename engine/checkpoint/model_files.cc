#include "engine/checkpoint/model_files.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/fetch/cache_files.h"
#include "common/fetch/hub.h"
#include "common/job/not_here.h"
#include "engine/checkpoint/safetensors.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

ModelFiles CheckFolder(const fs::path& folder, const RopeScaling& rope) {
  std::error_code unreadable;
  if (!fs::is_directory(folder, unreadable)) {
    Fail(ErrorKind::kNotHere, "the model {} is not a folder on the worker's machine",
         folder.string());
  }
  RefuseAdapter(folder);
  RequireTokenizerFile(folder);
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
  constexpr size_t kHashLength = 64;

  const Stamp stamp = StampOfFile(file);
  if (stamp.text.empty()) Refuse("cannot read {}: {}", file.string(), std::strerror(errno));
  if (stamp.bytes < kWorthRemembering || !stamp.settled) return Sha256OfFile(file);
  const fs::path note = CacheFolder() / "file-hashes" / Sha256(stamp.text);
  std::error_code absent;
  if (fs::file_size(note, absent) == kHashLength) return ReadFile(note);
  std::string hash = Sha256OfFile(file);
  TryReplaceFile(note, hash);
  return hash;
}

ModelFiles Locate(const ModelSpec& spec, const ProgressSink& sink) {
  try {
    return LocateModel(spec, [&](std::string_view file, int64_t done, int64_t total) {
      sink({.stage = fmt::format("download {}", file),
            .fraction = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0});
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable) throw;
    Fail(ErrorKind::kNotHere, "{}{}", kCannotFetchHere, error.what());
  }
}

// A file that it cannot read may be whole on another rig.
std::string FingerprintHere(const std::filesystem::path& folder, const ProgressSink& sink) {
  try {
    return Fingerprint(folder, [&] { sink({.stage = "check the model"}); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kBadInput) throw;
    throw Error(ErrorKind::kNotHere, error.what());
  }
}

}  // namespace

ModelFiles LocateModel(const ModelSpec& spec, const DownloadProgress& progress) {
  if (spec.is_folder()) return CheckFolder(spec.source, spec.rope);
  HubSnapshot snapshot(HubSettings::FromEnvironment(), spec.source, spec.revision, progress);
  ParseModelConfig(ReadFile(snapshot.Fetch(kConfigFile)), spec.rope);
  if (!snapshot.TryFetch(kTokenizerFile)) {
    Refuse(
        "{} has no {}; download the model to a folder, and make one in Python with "
        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
        spec.source, kTokenizerFile);
  }
  const bool has_weights = HasWeights(snapshot.folder());
  // Later jobs name the commit, and ask the Hub for nothing that the cache can do without.
  if (!has_weights || spec.revision != snapshot.commit()) {
    try {
      for (const char* file : {kAdapterConfigFile, kTokenizerConfigFile}) snapshot.TryFetch(file);
    } catch (const Error& error) {
      if (!has_weights || error.kind() == ErrorKind::kCancelled) throw;
    }
  }
  RefuseAdapter(snapshot.folder());
  if (!has_weights) static_cast<void>(Tokenizer(ReadFile(snapshot.folder() / kTokenizerFile)));
  FetchWeights(snapshot, spec.source);
  return {snapshot.folder(), snapshot.commit()};
}

std::string Fingerprint(const fs::path& folder, const std::function<void()>& before_file) {
  std::string listing;
  for (const std::string& name : DecidingFiles(folder)) {
    if (before_file) before_file();
    listing += fmt::format("{}  {}\n", ContentHash(folder / name), name);
  }
  return Sha256(listing);
}

FoundModel FindModelOrFetch(const ModelSpec& spec, const ProgressSink& sink) {
  const ModelFiles files = Locate(spec, sink);
  FoundModel found{files.folder, {spec}, StampOf(files.folder)};
  found.pinned.fingerprint = FingerprintHere(files.folder, sink);
  found.pinned.spec.revision = files.commit;
  return found;
}

}  // namespace kvlab
