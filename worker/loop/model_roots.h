#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/job/lease.h"

namespace kvlab {

// Whether `address` is a Unix socket, `localhost` or a loopback IP address. Any other host name
// counts as remote, because what it resolves to can change.
bool IsLocalAddress(const std::string& address);

// The folders from which this worker may read a model for a user on another machine.
class ModelRoots {
 public:
  ModelRoots() = default;

  explicit ModelRoots(const std::vector<std::string>& roots);

  // Throws kNotHere unless the job's model is a Hugging Face id or is inside one of `roots_`. The
  // error does not reveal whether any other folder exists.
  void Admit(const JobInput& input) const;

 private:
  std::vector<std::filesystem::path> roots_;
};

}  // namespace kvlab
