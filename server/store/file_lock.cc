#include "server/store/file_lock.h"

#include <cerrno>
#include <cstring>

#include "common/base/error.h"

namespace kvlab {

namespace fs = std::filesystem;

FileLock::FileLock(const fs::path& guarded) {
  // Symbolic links are resolved, so that two paths to the same file use the same lock.
  std::error_code error;
  const fs::path file = fs::weakly_canonical(fs::current_path() / guarded, error);
  if (!error) fs::create_directories(file.parent_path(), error);
  if (error) Refuse("cannot use {}: {}", guarded.string(), error.message());
  if (fs::is_directory(file)) Refuse("cannot use {}: it is a folder", file.string());

  const std::string name = file.string() + ".lock";
  descriptor_ = Descriptor(name, O_RDWR | O_CREAT, 0600);
  if (!descriptor_) Refuse("cannot create {}: {}", name, std::strerror(errno));
  if (descriptor_.TryLock()) return;
  if (errno != EWOULDBLOCK) Refuse("cannot lock {}: {}", name, std::strerror(errno));
  Fail(ErrorKind::kUnavailable, "another kvlab-server is using {}", file.string());
}

}  // namespace kvlab
