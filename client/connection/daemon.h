#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace kvlab {

// Runs a program in the background. Even if several processes start it, only one copy runs, because
// the running copy holds a lock on a file. That file also records the copy's process id.
class Daemon {
 public:
  // `settings` is a hash of the environment variables that affect the program.
  Daemon(std::filesystem::path program, std::vector<std::string> arguments,
         std::filesystem::path lock, std::filesystem::path log, std::string settings = "");

  // Starts the program unless it is running. If it keeps dying just after it starts, this throws an
  // error that quotes the program's log.
  void EnsureRunning();

  // Whether the program is running, and was last started (or queued to start) with other settings.
  bool IsStale() const;

  // Starts a copy that waits for the running one to exit. A later call supersedes the waiting copy.
  void StartSuccessor();

  const std::filesystem::path& log() const { return log_; }

 private:
  void Reap();
  void Start(int lock, std::vector<std::string> command);
  std::filesystem::path SettingsFile() const;
  std::string LastLogLine() const;

  std::filesystem::path program_;
  std::vector<std::string> arguments_;
  std::filesystem::path lock_;
  std::filesystem::path log_;
  std::string settings_;
  pid_t child_ = 0;  // The process that this object started and has not reaped, or 0.
  std::chrono::steady_clock::time_point started_;
  int64_t log_start_ = 0;  // The offset in the log file at which the child's output begins.
  int strikes_ = 0;
};

}  // namespace kvlab
