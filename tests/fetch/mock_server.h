#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "common/base/error.h"

namespace kvlab {

// An HTTP server on a free loopback port. It answers one request a connection, with whatever bytes
// the handler returns for the request's text.
class MockServer {
 public:
  using Handler = std::function<std::string(const std::string& request)>;

  explicit MockServer(Handler handler)
      : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    if (bind(listener_, generic, length) != 0 || listen(listener_, 8) != 0 ||
        getsockname(listener_, generic, &length) != 0) {
      Fail(ErrorKind::kInternal, "the mock server cannot listen");
    }
    url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
    thread_ = std::thread([this] { Serve(); });
  }

  ~MockServer() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  const std::string& url() const { return url_; }

  // Those since the last call.
  std::vector<std::string> TakeRequests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

 private:
  void Serve() {
    for (int peer = 0; (peer = accept(listener_, nullptr, nullptr)) >= 0; close(peer)) {
      std::string request;
      std::array<char, 4096> buffer{};
      while (!request.ends_with("\r\n\r\n")) {
        const ssize_t count = read(peer, buffer.data(), buffer.size());
        if (count <= 0) break;
        request.append(buffer.data(), count);
      }
      std::unique_lock lock(mutex_);
      requests_.push_back(request);
      const std::string reply = handler_(request);
      lock.unlock();
      send(peer, reply.data(), reply.size(), MSG_NOSIGNAL);
    }
  }

  Handler handler_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<std::string> requests_;
  std::thread thread_;
};

// `headers` are whole lines.
inline std::string HttpReply(int status, const std::string& headers, const std::string& body = "") {
  return fmt::format("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}",
                     status, body.size(), headers, body);
}

}  // namespace kvlab
