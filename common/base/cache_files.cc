#include "common/base/cache_files.h"

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <random>
#include <thread>
#include <utility>

#include "common/base/error.h"

namespace kvlab {

namespace fs = std::filesystem;

bool Exists(const fs::path& file) {
  std::error_code unreadable;
  return fs::exists(file, unreadable);
}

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
  try {
    WritableFile(draft).Write(0, contents);
    CheckFile(std::rename(draft.c_str(), file.c_str()) == 0, file);
  } catch (const Error&) {
    unlink(draft.c_str());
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

WritableFile::WritableFile(fs::path file) : file_(std::move(file)) {
  CreateParentFolder(file_);
  descriptor_ = Descriptor(file_, O_WRONLY | O_CREAT, 0664);
  CheckFile(descriptor_.get() >= 0, file_);
}

int64_t WritableFile::size() const {
  const int64_t end = lseek(descriptor_.get(), 0, SEEK_END);
  CheckFile(end >= 0, file_);
  return end;
}

void WritableFile::Lock(const std::function<void()>& waiting) {
  while (!descriptor_.TryLock()) {
    CheckFile(errno == EWOULDBLOCK, file_);
    waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace kvlab
