#include "client/commands/backup_file.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "common/base/error.h"

namespace kvlab {

namespace fs = std::filesystem;

BackupFile::BackupFile(fs::path file)
    : file_(std::move(file)), draft_(file_.string() + ".partial-XXXXXX") {
  if (file_.empty()) Refuse("backup needs a file's name");
  std::error_code unreadable;
  if (fs::exists(fs::symlink_status(file_, unreadable))) {
    Refuse("{} exists already; remove it or name another file", file_.string());
  }
  descriptor_ = Descriptor(mkostemp(draft_.data(), O_CLOEXEC));
  if (!descriptor_) Refuse("cannot write {}: {}", file_.string(), std::strerror(errno));
}

BackupFile::~BackupFile() { unlink(draft_.c_str()); }

void BackupFile::Append(std::string_view bytes) {
  CheckFile(descriptor_.WriteAt(size_, bytes), file_);
  size_ += std::ssize(bytes);
}

int64_t BackupFile::Commit() {
  // With the second, a journalling file system keeps the name too.
  CheckFile(descriptor_.Sync() && RenameWithoutReplacing(draft_, file_) && descriptor_.Sync(),
            file_);
  return size_;
}

}  // namespace kvlab
