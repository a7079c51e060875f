#include "client/connection/local_lab.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <set>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSocketName = "coordinator.sock";

fs::path MakePrivateFolder(const fs::path& folder) {
  struct stat info {};
  if ((mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      lstat(folder.c_str(), &info) != 0) {
    Fail(ErrorKind::kUnavailable, "cannot make {}: {}", folder.string(), std::strerror(errno));
  }
  if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid()) {
    Fail(ErrorKind::kUnavailable, "{} is not a folder of this user's", folder.string());
  }
  fs::permissions(folder, fs::perms::owner_all);
  return folder;
}

// gRPC parses a socket's path as a URI, and the kernel limits its length, so not every path works.
bool CanBeAddress(const std::string& socket) {
  return socket.size() < sizeof(sockaddr_un::sun_path) &&
         LowerAscii(socket).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-/") ==
             std::string::npos;
}

fs::path SocketPath(const fs::path& run) {
  if (CanBeAddress(run / kSocketName)) return run / kSocketName;
  // TMPDIR is ignored, since it may differ between two shells that must find the same socket.
  const std::string stand_in =
      fmt::format("/tmp/kvlab-{}-{}", geteuid(), Sha256(run.string()).substr(0, 16));
  return MakePrivateFolder(stand_in) / kSocketName;
}

std::string IdleSeconds() {
  std::string seconds = Environment("KVLAB_IDLE_SECONDS").value_or("30");
  if (seconds.size() > 6 || seconds.starts_with('0') ||
      seconds.find_first_not_of("0123456789") != std::string::npos) {
    Refuse("KVLAB_IDLE_SECONDS is {}; allowed: 1 to 999999", Quoted(seconds));
  }
  return seconds;
}

// An environment variable affects a worker if its lower-cased NAME=VALUE starts with one of these.
constexpr std::array kWorkerSettings{
    "kvlab_python=", "path=",         "home=",        "tmpdir=",       "xdg_cache_home=",
    "ld_",           "python",        "virtual_env=", "conda_prefix=", "hf_",
    "hugging",       "transformers_", "ssl_cert_",    "http_proxy=",   "https_proxy=",
    "all_proxy=",    "no_proxy=",     "cuda_",        "omp_",          "mkl_",
    "openblas_",     "torch",         "pytorch_"};

// Hashes the variables that kWorkerSettings matches. Their values may be secret, so none is stored.
std::string WorkerSettings() {
  std::set<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string lower = LowerAscii(*entry);
    if (std::ranges::any_of(kWorkerSettings,
                            [&](const char* start) { return lower.starts_with(start); })) {
      entries.insert(*entry);
    }
  }
  // KVLAB_PYTHON may be a relative path, whose meaning depends on the current folder.
  const fs::path python = Environment("KVLAB_PYTHON").value_or("");
  if (python.has_parent_path()) entries.insert(fs::absolute(python));
  std::string all;
  for (const std::string& entry : entries) all += entry + '\0';
  return Sha256(all);
}

}  // namespace

LocalLab MakeLocalLab(const fs::path& state, const fs::path& programs) {
  const std::string idle = IdleSeconds();
  std::error_code error;
  fs::create_directories(state / "logs", error);
  if (error) {
    Fail(ErrorKind::kUnavailable,
         "cannot make {}: {}; set KVLAB_HOME to a folder that you can write", state.string(),
         error.message());
  }
  const fs::path home = fs::canonical(state);
  const fs::path run = MakePrivateFolder(home / "run");
  const std::string address = "unix:" + SocketPath(run).string();
  return {address,
          Daemon(programs / "kvlab-server",
                 {"--listen", address, "--db", home / "kvlab.db", "--exit-when-idle", idle},
                 run / "server.pid", home / "logs/server.log"),
          Daemon(programs / "kvlab-worker", {"--server", address, "--exit-when-idle", idle},
                 run / "worker.pid", home / "logs/worker.log", WorkerSettings())};
}

}  // namespace kvlab
