#include <optional>

#include "common/base/cache_files.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/spelling.h"
#include "common/fetch/hub.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> EitherVariable(const char* name, const char* older_name) {
  auto value = Environment(name);
  return value ? value : Environment(older_name);
}

// Expands a leading "~/", since no shell has done so if the variable was set in a systemd unit.
fs::path ExpandHome(const std::string& path) {
  const auto home = Environment("HOME");
  return fs::absolute(home && path.starts_with("~/") ? *home + path.substr(1) : path);
}

fs::path HubHome() {
  const auto home = Environment("HF_HOME");
  return home ? ExpandHome(*home) : UserCacheFolder() / "huggingface";
}

std::string ReadToken() {
  std::string token = EitherVariable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN").value_or("");
  if (token.empty()) {
    const auto named = Environment("HF_TOKEN_PATH");
    const fs::path file = named ? ExpandHome(*named) : HubHome() / "token";
    if (Exists(file)) token = ReadFile(file);
  }
  // A token has only visible ASCII, so this removes any byte-order mark or line end.
  std::erase_if(token, [](unsigned char c) { return c <= ' ' || c > '~'; });
  return token;
}

std::string ReadEndpoint() {
  std::string endpoint = Environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    Refuse("HF_ENDPOINT must start with https:// or http://");
  }
  return endpoint;
}

bool IsOffline() {
  const std::string value =
      LowerAscii(EitherVariable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE").value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace

HubSettings HubSettings::FromEnvironment() {
  const auto cache = EitherVariable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE");
  return {.endpoint = ReadEndpoint(),
          .cache = cache ? ExpandHome(*cache) : HubHome() / "hub",
          .token = ReadToken(),
          .offline = IsOffline()};
}

}  // namespace kvlab
