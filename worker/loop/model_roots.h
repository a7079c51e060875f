#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/job/lease.h"

namespace kvlab {

// Whether a coordinator's address is a Unix socket, `localhost` or a loopback number. Any other
// name counts as another machine's, since what it resolves to can change.
bool IsLocalAddress(const std::string& address);

// The folders from which this worker may read a model for a user on another machine.
class ModelRoots {
 public:
  ModelRoots() = default;

  // Refuses a root that is not a folder.
  explicit ModelRoots(const std::vector<std::string>& roots);

  // Fails with kNotHere unless the job's model is a Hub id, or a folder that resolves under a root.
  // The message does not tell whether a folder elsewhere exists.
  void Admit(const JobInput& input) const;

 private:
  std::vector<std::filesystem::path> roots_;  // Canonical.
};

}  // namespace kvlab
