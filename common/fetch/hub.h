#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "common/fetch/http.h"

namespace kvlab {

struct HubSettings {
  std::string endpoint;  // With no slash at its end.
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  std::chrono::milliseconds first_pause = kFirstPause;

  // Reads the settings from the environment variables and the token file that huggingface_hub uses.
  static HubSettings FromEnvironment();
};

// One commit of a model on the Hugging Face Hub, in the cache that huggingface_hub also uses.
// Files are named without folders. Any number of processes may fetch into one cache.
//
// A bad id, or a missing revision or file, is kBadInput. A model that is missing or gated is
// kNotHere, since another machine's token may open it. A fault of the network or the disk, and a
// file that is needed while offline, is kUnavailable.
class HubSnapshot {
 public:
  // Finds the commit of `revision` (empty means main), in the cache if the Hub does not answer.
  HubSnapshot(HubSettings settings, std::string id, const std::string& revision,
              DownloadProgress progress);

  const std::string& commit() const { return commit_; }
  std::filesystem::path folder() const { return repo_ / "snapshots" / commit_; }

  bool IsCached(const std::string& file) const;

  // Downloads the file into folder() and checks its hash, unless it is there. False if the commit
  // has no such file.
  bool TryFetch(const std::string& file);

  // Works like TryFetch(), but refuses a missing file. Returns the file's path.
  std::filesystem::path Fetch(const std::string& file);

 private:
  HttpRequest Request(const std::string& revision, const std::string& file) const;
  std::string ResolveRevision(const std::string& revision) const;
  std::string AskForCommit(const std::string& revision) const;
  void RequireSuccess(const HttpResponse& response, const std::string& revision) const;
  void DownloadBlob(const HttpRequest& request, const std::string& etag, int64_t size) const;

  HubSettings settings_;
  std::string id_;
  DownloadProgress progress_;
  std::filesystem::path repo_;  // The model's folder in the cache.
  std::string commit_;
};

}  // namespace kvlab
