#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "common/fetch/progress.h"

namespace kvlab {

// The pause before a request is repeated. It doubles with each further failure.
inline constexpr std::chrono::milliseconds kFirstPause{500};

struct HttpRequest {
  void Report(int64_t done, int64_t total) const {
    if (progress) progress(file_name, done, total);
  }

  std::string url;
  std::string token;  // Never sent on to another host or port.
  std::chrono::milliseconds first_pause = kFirstPause;
  std::string file_name;  // The name that is passed to `progress`.
  DownloadProgress progress;
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // By lower-case name.

  // Returns the value of the header `name`, or "" if the response has none.
  std::string Header(const std::string& name) const;
};

// Both calls retry a network fault or a busy server, and in the end fail with kUnavailable. They
// pause for as long as a Retry-After or RateLimit header says.

// Follows a redirect that renames the resource on the same host. Any other redirect is returned, as
// is any status that is not worth a retry.
HttpResponse HttpHead(const HttpRequest& request);

// Downloads into `file`, going on from the bytes it already has, and keeps what it got if it
// fails. A body of more than `max_bytes` is a failure. The caller checks the contents.
void HttpDownload(const HttpRequest& request, const std::filesystem::path& file, int64_t max_bytes);

// Escapes all but letters, digits and "-._~".
std::string PercentEncode(std::string_view text);

}  // namespace kvlab
