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
  std::string token;  // This bearer token is not forwarded on a redirect to another host or port.
  std::chrono::milliseconds first_pause = kFirstPause;
  std::string file_name;  // The name that is passed to `progress`.
  DownloadProgress progress;
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // The header names are in lower case.

  std::string Header(const std::string& name) const;
};

// HttpHead() and HttpDownload() retry after a network fault or a busy server, pausing for as long
// as a Retry-After or RateLimit header asks. After repeated failures they throw kUnavailable.

// Sends a HEAD request. It follows a redirect only if that renames the resource on the same host.
// Other redirects, and error statuses that are not worth retrying, are returned to the caller.
HttpResponse HttpHead(const HttpRequest& request);

// Downloads into `file`, resuming after any bytes that it already has. A failure leaves the partial
// file in place. A body longer than `max_bytes` is an error. The caller must verify the contents.
void HttpDownload(const HttpRequest& request, const std::filesystem::path& file, int64_t max_bytes);

std::string PercentEncode(std::string_view text);

}  // namespace kvlab
