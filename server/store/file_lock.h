#pragma once

#include <filesystem>

#include "common/base/descriptor.h"

namespace kvlab {

// Stops two coordinators from using the same database or socket. It locks the file `guarded` +
// ".lock", creating its folder if need be, until this object is destroyed or the process ends.
class FileLock {
 public:
  // Throws kUnavailable if another coordinator holds the lock.
  explicit FileLock(const std::filesystem::path& guarded);

 private:
  Descriptor descriptor_;
};

}  // namespace kvlab
