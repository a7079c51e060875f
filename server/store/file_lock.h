#pragma once

#include <filesystem>

#include "common/base/descriptor.h"

namespace kvlab {

// Keeps other coordinators away from a database or a socket, for as long as it or its process
// lives, by locking the file's name plus ".lock". It makes the folder if need be.
class FileLock {
 public:
  // Throws kUnavailable if another coordinator holds it.
  explicit FileLock(const std::filesystem::path& guarded);

 private:
  Descriptor descriptor_;
};

}  // namespace kvlab
