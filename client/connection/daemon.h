#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace kvlab {

// A program that runs detached, in at most one copy however many processes start it: the copy
// inherits a lock on a file, which also holds its process id.
class Daemon {
 public:
  // `settings` is a hash of the environment variables that affect the program.
  Daemon(std::filesystem::path program, std::vector<std::string> arguments,
         std::filesystem::path lock, std::filesystem::path log, std::string settings = "");

  // Starts it unless it is running. Fails, quoting its log, if the copies that this object starts
  // keep dying at once.
  void EnsureRunning();

  // Whether a copy is running, and neither it nor the copy waiting to replace it has `settings_`.
  bool IsStale() const;

  // Starts a copy that waits for the running one to exit. A later call supersedes that copy.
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
  int64_t log_start_ = 0;  // Where the child's part of the log begins.
  int strikes_ = 0;
};

}  // namespace kvlab
