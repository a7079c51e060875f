#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace kvlab {

struct RetryPolicy {
  int attempts = 4;                               // In a row that gain no bytes.
  std::chrono::milliseconds first_pause{500};     // Doubles each time.
  std::chrono::seconds longest_asked_pause{900};  // If a server asks for more, the call fails.
};

struct HttpRequest {
  std::string url;
  std::string token;  // Never sent on to another host or port.
  RetryPolicy retry;
  // Called often, also while nothing arrives. `total` is 0 while unknown. It may throw.
  std::function<void(int64_t done, int64_t total)> progress = [](int64_t, int64_t) {};
  // Called often instead, during a pause that the server has asked for. It may throw.
  std::function<void(std::chrono::seconds pause)> waiting = [](std::chrono::seconds) {};
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // By lower-case name.

  // Empty if it is absent.
  std::string Header(const std::string& name) const;
};

// Both calls retry a network fault or a busy server, and in the end fail with kUnavailable. They
// pause for as long as a Retry-After or RateLimit header says.

// Follows redirects that only move the address on its host, and returns others. Any lasting status
// is returned.
HttpResponse HttpHead(const HttpRequest& request);

// Downloads into `file`, going on from the bytes it already has, and keeps what it got if it
// fails. A body of more than `max_bytes` is a failure. The caller checks the contents.
void HttpDownload(const HttpRequest& request, const std::filesystem::path& file, int64_t max_bytes);

// For DownloadProgress, in place of the file's name.
std::string WaitText(std::string_view file, std::chrono::seconds pause);

// Escapes all but letters, digits and "-._~".
std::string PercentEncode(std::string_view text);

}  // namespace kvlab
