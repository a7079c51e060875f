#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "common/base/descriptor.h"

namespace kvlab {

// Returns a system call's result, or fails with kUnavailable if it is negative.
int Checked(int result);

inline constexpr const char* kKilled = "was killed, perhaps for lack of memory";

// A Python process that runs driver.py. Its process group is killed when this object is destroyed
// or the worker dies. What it prints is passed on to standard error.
class PythonProcess {
 public:
  // `memory` is the file that both processes map. Fails with kNotHere if Python cannot start.
  // If `program` is given, that source text runs in place of driver.py.
  PythonProcess(const std::string& python, const Descriptor& memory, const char* program = nullptr);
  ~PythonProcess();
  PythonProcess(const PythonProcess&) = delete;
  PythonProcess& operator=(const PythonProcess&) = delete;

  // Queues a line for Python. It is actually sent during later calls of Receive().
  void Send(const std::string& line) { unsent_ += line + '\n'; }
  // Returns the next line from Python, or nothing if no whole line has been read yet. It waits for
  // at most a tenth of a second.
  std::optional<std::string> Receive();

  // Says how the process ended, such as "exited with status 3", or returns nothing while it runs.
  // If another program ended it with SIGTERM, this fails with kUnavailable, so the job is retried.
  std::optional<std::string> Ending();
  // Makes Python write its stacks for Trace() and exit, and waits up to two seconds for that.
  void Interrupt();

  // Returns the stack traces that Python wrote when it crashed or was interrupted.
  std::string Trace() const;
  // Returns the last part of what Python has printed since ForgetOutput().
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
