#include "client/daemon.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>
#include <utility>

#include "common/error.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

// A program that gives up by itself gets one more try; one that is killed gets five.
constexpr int kMostStrikes = 6;
constexpr int kStrikesForGivingUp = 3;
constexpr std::chrono::seconds kEarlyDeath{20};
constexpr uintmax_t kLargestLog = 8 << 20;
constexpr int kInheritedLock = 3;

// Its arguments: the settings' file, the settings, the lock's file, and the command.
constexpr const char* kSuccessorScript =
    R"(command -p flock 3 || exit; read -r wanted < "$1"; [ "$wanted" = "$2" ] || exit 0; )"
    R"(echo $$ > "$3"; shift 3; exec "$@")";

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

[[noreturn]] void FailToLock(const fs::path& path) {
  Fail(ErrorKind::kUnavailable, "cannot lock {}: {}", path.string(), std::strerror(errno));
}

File OpenLock(const fs::path& path) {
  File file(std::fopen(path.c_str(), "ae"), std::fclose);
  if (!file) FailToLock(path);
  return file;
}

// Null if another process holds the lock.
File TryLock(const fs::path& path) {
  File file = OpenLock(path);
  if (flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) FailToLock(path);
    file.reset();
  }
  return file;
}

}  // namespace

Daemon::Daemon(fs::path program, std::vector<std::string> arguments, fs::path lock, fs::path log,
               std::string settings)
    : program_(std::move(program)),
      arguments_(std::move(arguments)),
      lock_(std::move(lock)),
      log_(std::move(log)),
      settings_(std::move(settings)) {
  arguments_.insert(arguments_.begin(), program_.string());
}

void Daemon::EnsureRunning() {
  Reap();
  if (child_ != 0) return;
  const File file = TryLock(lock_);
  if (!file) return;
  Spawn(fileno(file.get()), arguments_);
  std::ofstream(lock_) << child_ << '\n';
}

bool Daemon::IsStale() const {
  std::string settings;
  std::ifstream(SettingsFile()) >> settings;
  return settings != settings_ && !TryLock(lock_);
}

void Daemon::StartSuccessor() {
  std::vector<std::string> command{"/bin/sh", "-c", kSuccessorScript, "sh", SettingsFile(),
                                   settings_, lock_};
  command.insert(command.end(), arguments_.begin(), arguments_.end());
  Spawn(fileno(OpenLock(lock_).get()), command);
}

fs::path Daemon::SettingsFile() const { return fs::path(lock_).replace_extension("settings"); }

void Daemon::Reap() {
  int status = 0;
  if (child_ == 0 || waitpid(child_, &status, WNOHANG) == 0) return;
  child_ = 0;
  if (status == 0 || std::chrono::steady_clock::now() - started_ > kEarlyDeath) {
    strikes_ = 0;
    return;
  }
  strikes_ += WIFEXITED(status) ? kStrikesForGivingUp : 1;
  if (strikes_ < kMostStrikes) return;
  Fail(ErrorKind::kInternal, "the local {} cannot run ({}): {}; its log is {}",
       program_.filename().string(),
       WIFEXITED(status) ? fmt::format("exit code {}", WEXITSTATUS(status))
                         : std::string(strsignal(WTERMSIG(status))),
       LastWords(), log_.string());
}

void Daemon::Spawn(int lock, std::vector<std::string> command) {
  if (!settings_.empty()) std::ofstream(SettingsFile()) << settings_ << '\n';
  std::error_code missing;
  uintmax_t log_size = fs::file_size(log_, missing);
  if (!missing && log_size > kLargestLog) fs::rename(log_, log_.string() + ".old");
  if (missing || log_size > kLargestLog) log_size = 0;
  log_start_ = static_cast<int64_t>(log_size);

  // A pipe left open in the child would keep `$(kvctl submit ...)` waiting.
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, lock, kInheritedLock);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log_.c_str(),
                                   O_WRONLY | O_CREAT | O_APPEND, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, kInheritedLock + 1);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  pid_t child = 0;
  const int error = posix_spawn(&child, argv[0], &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    Fail(ErrorKind::kInternal, "cannot start {}: {}", program_.string(), std::strerror(error));
  }
  child_ = child;
  started_ = std::chrono::steady_clock::now();
}

std::string Daemon::LastWords() const {
  std::ifstream stream(log_);
  stream.seekg(log_start_);
  std::string last = "it logged nothing";
  for (std::string line; std::getline(stream, line);) {
    if (!line.empty()) last = line;
  }
  return last;
}

}  // namespace kvlab
