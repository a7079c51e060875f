#include "client/connection/daemon.h"

#include <spawn.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "common/base/descriptor.h"
#include "common/base/error.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

// A program that dies within kEarlyDeath of starting is restarted until it has kMostStrikes
// strikes. An error exit adds kStrikesForGivingUp strikes, and death by a signal adds one.
constexpr int kMostStrikes = 6;
constexpr int kStrikesForGivingUp = 3;
constexpr std::chrono::seconds kEarlyDeath{20};
constexpr uintmax_t kLargestLog = 8 << 20;

// This shell script waits to lock descriptor 3, writes its process id to the file $3, and runs the
// remaining arguments as a command. It exits instead if the settings in the file $1 are no longer
// $2, since that means a newer copy is waiting to start.
constexpr const char* kSuccessorScript =
    R"(command -p flock 3 || exit; read -r wanted < "$1"; [ "$wanted" = "$2" ] || exit 0; )"
    R"(echo $$ > "$3"; shift 3; exec "$@")";

Descriptor OpenLock(const fs::path& path) {
  Descriptor file(path, O_WRONLY | O_CREAT | O_APPEND);
  CheckFile(file.get() >= 0, path, "lock");
  return file;
}

// Returns the locked file, or an empty Descriptor if another process holds the lock.
Descriptor TryLock(const fs::path& path) {
  Descriptor file = OpenLock(path);
  if (file.TryLock()) return file;
  CheckFile(errno == EWOULDBLOCK, path, "lock");
  return Descriptor();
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
  const Descriptor file = TryLock(lock_);
  if (!file) return;
  Start(file.get(), arguments_);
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
  Start(OpenLock(lock_).get(), command);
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
       LastLogLine(), log_.string());
}

void Daemon::Start(int lock, std::vector<std::string> command) {
  if (!settings_.empty()) std::ofstream(SettingsFile()) << settings_ << '\n';
  std::error_code missing;
  uintmax_t log_size = fs::file_size(log_, missing);
  if (!missing && log_size > kLargestLog) fs::rename(log_, log_.string() + ".old");
  if (missing || log_size > kLargestLog) log_size = 0;
  log_start_ = static_cast<int64_t>(log_size);

  // The child must not inherit our pipes, or a shell's `$(kvctl submit ...)` would wait for it.
  const Descriptor nothing("/dev/null", O_RDONLY);
  const Descriptor log(log_, O_WRONLY | O_CREAT | O_APPEND, 0600);
  const pid_t child = log ? Spawn(std::move(command), {nothing.get(), log.get(), log.get(), lock},
                                  POSIX_SPAWN_SETSID)
                          : -1;
  if (child < 0) {
    Fail(ErrorKind::kInternal, "cannot start {}: {}", program_.string(), std::strerror(errno));
  }
  child_ = child;
  started_ = std::chrono::steady_clock::now();
}

std::string Daemon::LastLogLine() const {
  std::ifstream stream(log_);
  stream.seekg(log_start_);
  std::string last = "it logged nothing";
  for (std::string line; std::getline(stream, line);) {
    if (!line.empty()) last = line;
  }
  return last;
}

}  // namespace kvlab
