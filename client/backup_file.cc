#include "client/backup_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "common/error.h"

namespace kvlab {

namespace fs = std::filesystem;

BackupFile::BackupFile(fs::path file)
    : file_(std::move(file)), draft_(file_.string() + ".partial-XXXXXX") {
  if (file_.empty()) Refuse("backup needs a file's name");
  std::error_code unreadable;
  if (fs::exists(fs::symlink_status(file_, unreadable))) {
    Refuse("{} exists already; remove it or name another file", file_.string());
  }
  const int descriptor = mkostemp(draft_.data(), O_CLOEXEC);
  if (descriptor < 0) Refuse("cannot write {}: {}", file_.string(), std::strerror(errno));
  stream_.reset(fdopen(descriptor, "w"));
  Check(stream_ != nullptr);
}

BackupFile::~BackupFile() { unlink(draft_.c_str()); }

void BackupFile::Append(std::string_view bytes) {
  Check(std::fwrite(bytes.data(), 1, bytes.size(), stream_.get()) == bytes.size());
}

int64_t BackupFile::Commit() {
  Check(std::fflush(stream_.get()) == 0 && fsync(fileno(stream_.get())) == 0);
  // NFS cannot rename without replacing, and FAT cannot link.
  Check(renameat2(AT_FDCWD, draft_.c_str(), AT_FDCWD, file_.c_str(), RENAME_NOREPLACE) == 0 ||
        link(draft_.c_str(), file_.c_str()) == 0);
  Check(fsync(fileno(stream_.get())) == 0);  // A journalling file system then keeps the name too.
  return std::ftell(stream_.get());
}

void BackupFile::Check(bool succeeded) const {
  if (succeeded) return;
  const int cause = errno;
  Fail(ErrorKind::kUnavailable, "cannot write {}: {}", file_.string(), std::strerror(cause));
}

}  // namespace kvlab
