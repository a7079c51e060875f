#include "client/web/web_server.h"

#include <httplib.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <sstream>

#include "client/web/pages.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

using httplib::Request;
using httplib::Response;

constexpr const char* kLoopback = "127.0.0.1";
constexpr const char* kHtmlType = "text/html; charset=utf-8";

constexpr std::array kLiveScript{
#include "live_script.inc"
};

// Guards against DNS rebinding: another site can point its name at this machine, but its requests
// still carry that name. Any port is accepted, since an SSH tunnel may use a different one.
bool NamesLoopback(const Request& request) {
  std::string host = LowerAscii(request.get_header_value("Host"));
  const size_t end = host.find_last_not_of("0123456789");
  if (end != std::string::npos && host[end] == ':') host.resize(end);
  return request.get_header_value_count("Host") == 1 &&
         (host == kLoopback || host == "localhost" || host == "[::1]");
}

// Whether the client's socket belongs to another user of this machine. Root does not count as one,
// since it can read the database anyway, and some tunnels connect as root.
bool IsAnotherUsers(int client_port, int server_port) {
  for (const char* file : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream sockets(file);
    for (std::string line; std::getline(sockets, line);) {
      // Columns 1 and 2 are a socket's local and remote addresses, and column 7 is its owner's id.
      std::array<std::string, 8> columns;
      std::istringstream words(line);
      for (std::string& column : columns) words >> column;
      if (columns[1].ends_with(fmt::format(":{:04X}", client_port)) &&
          columns[2].ends_with(fmt::format(":{:04X}", server_port)) && columns[7] != "0" &&
          columns[7] != std::to_string(geteuid())) {
        return true;
      }
    }
  }
  return false;
}

void Send(Response& response, int status, const char* type, const std::string& body) {
  response.status = status;
  response.set_content(body, type);
}

// cpp-httplib has no option to turn off range requests or its slow compression, so this edits the
// request instead. The cast is safe, since the library's own request object is not const.
void AskForWholePlainBody(const Request& request) {
  auto& own = const_cast<Request&>(request);
  own.headers.erase("Accept-Encoding");
  own.ranges.clear();
}

httplib::Server::HandlerResponse Screen(const Request& request, Response& response, int port) {
  const auto refuse = [&](int status, const std::string& why) {
    Send(response, status, "text/plain", why + '\n');
    return httplib::Server::HandlerResponse::Handled;
  };
  if (!NamesLoopback(request)) return refuse(403, "kvctl web answers only as localhost");
  if (IsAnotherUsers(request.remote_port, port))
    return refuse(403, "this page belongs to another user of the machine");
  if (request.method != "GET" && request.method != "HEAD")
    return refuse(405, "kvctl web is read-only");
  return httplib::Server::HandlerResponse::Unhandled;
}

void SendPage(Response& response, const std::function<std::string()>& page) {
  const auto trouble = [&](int status, const std::string& cause) {
    Send(response, status, kHtmlType, TroublePage(cause));
  };
  try {
    Send(response, 200, kHtmlType, page());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable)
      return trouble(error.kind() == ErrorKind::kBadInput ? 404 : 500, error.what());
    trouble(503, fmt::format("The coordinator is unreachable. This page will reconnect. ({})",
                             error.what()));
  } catch (const std::exception& error) {
    trouble(500, error.what());
  }
}

void AddRoutes(httplib::Server& server, LabPages& pages) {
  server.Get("/", [&pages](const Request& request, Response& response) {
    const std::string word = request.get_param_value("page");
    int64_t page = 1;
    std::from_chars(word.data(), word.data() + word.size(), page);
    SendPage(response, [&] { return pages.Overview(page, request.has_param("rounds")); });
  });
  server.Get(fmt::format("{}([0-9]{{1,18}})", kExperimentsPath),
             [&pages](const Request& request, Response& response) {
               SendPage(response, [&] { return pages.OfExperiment(request.matches[1]); });
             });
  server.Get(kLiveScriptPath, [](const Request& /*request*/, Response& response) {
    Send(response, 200, "text/javascript", kLiveScript.front());
  });
}

}  // namespace

void ServeLab(Coordinator& coordinator, int port,
              const std::function<void(const std::string&)>& on_listening) {
  LabPages pages(coordinator);
  httplib::Server server;
  AddRoutes(server, pages);
  server.set_pre_routing_handler([&port](const Request& request, Response& response) {
    AskForWholePlainBody(request);
    return Screen(request, response, port);
  });
  // Each connection serves only one request. Otherwise the unread body of a rejected request would
  // be parsed as the next request.
  server.set_keep_alive_max_count(1);
  server.set_default_headers({{"Cache-Control", "no-store"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"X-Frame-Options", "DENY"}});
  // This replaces cpp-httplib's default socket options, which let two servers bind the same port.
  server.set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });

  if (port == 0) {
    port = server.bind_to_any_port(kLoopback);
  } else if (!server.bind_to_port(kLoopback, port)) {
    Fail(ErrorKind::kUnavailable, "cannot listen on port {}: {}; --port 0 takes a free one", port,
         std::strerror(errno));
  }
  if (port > 0) on_listening(fmt::format("http://{}:{}/", kLoopback, port));
  if (port < 0 || !server.listen_after_bind())
    Fail(ErrorKind::kUnavailable, "cannot listen on {}: {}", kLoopback, std::strerror(errno));
}

}  // namespace kvlab
