#include "common/fetch/cache_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <random>
#include <thread>
#include <utility>

#include "common/error.h"
#include "common/write_at.h"

namespace kvlab {

namespace fs = std::filesystem;

void CreateParentFolder(const fs::path& file) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  if (error) {
    Fail(ErrorKind::kUnavailable, "cannot create {}: {}", file.parent_path().string(),
         error.message());
  }
}

void ReplaceFile(const fs::path& file, std::string_view contents) {
  const fs::path draft = fmt::format("{}.{:08x}.tmp", file.string(), std::random_device()());
  std::error_code error;
  try {
    WritableFile(draft).Write(0, contents);
    fs::rename(draft, file, error);
    if (error) Fail(ErrorKind::kUnavailable, "cannot write {}: {}", file.string(), error.message());
  } catch (const Error&) {
    fs::remove(draft, error);
    throw;
  }
}

bool TryReplaceFile(const fs::path& file, std::string_view contents) {
  try {
    ReplaceFile(file, contents);
    return true;
  } catch (const Error&) {
    return false;
  }
}

WritableFile::WritableFile(fs::path file) : file_(std::move(file)), descriptor_(-1) {
  CreateParentFolder(file_);
  descriptor_ = open(file_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0664);
  Check(descriptor_ >= 0);
}

WritableFile::~WritableFile() { close(descriptor_); }

int64_t WritableFile::size() const {
  const int64_t end = lseek(descriptor_, 0, SEEK_END);
  Check(end >= 0);
  return end;
}

void WritableFile::Write(int64_t offset, std::string_view bytes) {
  Check(WriteAt(descriptor_, offset, bytes));
}

void WritableFile::Sync() { Check(fdatasync(descriptor_) == 0); }

void WritableFile::Lock(const std::function<void()>& waiting) {
  while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    Check(errno == EWOULDBLOCK);
    waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

void WritableFile::Check(bool succeeded) const {
  if (succeeded) return;
  const int cause = errno;
  Fail(ErrorKind::kUnavailable, "cannot write {}: {}", file_.string(), std::strerror(cause));
}

}  // namespace kvlab
