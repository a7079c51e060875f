#include "server/store/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "common/error.h"

namespace kvlab {

namespace fs = std::filesystem;

FileLock::FileLock(const fs::path& guarded) {
  // Links are resolved, so that two names of one file share a lock.
  std::error_code error;
  const fs::path file = fs::weakly_canonical(fs::current_path() / guarded, error);
  if (!error) fs::create_directories(file.parent_path(), error);
  if (error) Refuse("cannot use {}: {}", guarded.string(), error.message());
  if (fs::is_directory(file)) Refuse("cannot use {}: it is a folder", file.string());

  const std::string name = file.string() + ".lock";
  descriptor_ = open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (descriptor_ < 0) Refuse("cannot create {}: {}", name, std::strerror(errno));
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;

  const int cause = errno;
  close(descriptor_);
  if (cause != EWOULDBLOCK) Refuse("cannot lock {}: {}", name, std::strerror(cause));
  Fail(ErrorKind::kUnavailable, "another kvlab-server is using {}", file.string());
}

FileLock::~FileLock() { close(descriptor_); }

}  // namespace kvlab
