#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "common/base/descriptor.h"

namespace kvlab {

// Returns a system call's result, unless it failed.
int Checked(int result);

// PythonProcess::Ending() after SIGKILL.
inline constexpr const char* kKilled = "was killed, perhaps for lack of memory";

// A Python that runs driver.py, in a process group that ends with this object or with this
// process, however that ends. What it prints goes on to standard error.
class PythonProcess {
 public:
  // `memory` is the file that the two share. Fails with kNotHere if there is no such program.
  PythonProcess(const std::string& python, const Descriptor& memory);
  ~PythonProcess();
  PythonProcess(const PythonProcess&) = delete;
  PythonProcess& operator=(const PythonProcess&) = delete;

  // Queues a line, which Receive() sends.
  void Send(const std::string& line) { unsent_ += line + '\n'; }
  // Waits a tenth of a second at most.
  std::optional<std::string> Receive();

  // Once it has ended, how: "exited with status 3". Fails with kUnavailable if someone else told it
  // to stop, as systemd and Slurm tell all of a worker's processes: that is not the script's fault.
  std::optional<std::string> Ending();
  // Has it write where it stands to Trace(), and waits a moment for that.
  void Interrupt();

  // Python's stacks at a crash or an interruption.
  std::string Trace() const;
  // The end of what it has printed since ForgetOutput().
  const std::string& output() const { return output_; }
  void ForgetOutput() { output_.clear(); }

 private:
  void RelayOutput();

  pid_t pid_ = 0;
  Descriptor socket_;
  Descriptor printed_;
  Descriptor lifeline_;
  Descriptor trace_;
  std::string unsent_;
  std::string received_;
  std::string output_;
  size_t relayed_ = 0;
  bool interrupted_ = false;
};

}  // namespace kvlab
