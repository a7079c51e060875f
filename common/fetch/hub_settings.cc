#include "common/fetch/hub_settings.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <optional>

#include "common/base/error.h"
#include "common/base/files.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> EitherVariable(const char* name, const char* older_name) {
  auto value = Environment(name);
  return value ? value : Environment(older_name);
}

// A service's settings reach it without a shell to expand "~".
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
    std::error_code unreadable;
    if (fs::exists(file, unreadable)) token = ReadFile(file);
  }
  // A token is visible ASCII. An editor may have added a byte-order mark or a line end.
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
  const std::string value = EitherVariable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE").value_or("");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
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
