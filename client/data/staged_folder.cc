#include "client/data/staged_folder.h"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "client/output/phrases.h"
#include "common/base/descriptor.h"
#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

bool StaysInside(const std::string& path) {
  const auto plain = [](const fs::path& part) {
    return !part.empty() && part != "." && part != ".." && part.native().size() <= NAME_MAX;
  };
  return !path.empty() && !path.starts_with('/') && path.find("//") == std::string::npos &&
         Printable(path) == path && std::ranges::all_of(fs::path(path), plain);
}

}  // namespace

StagedFolder::StagedFolder(fs::path folder) : folder_(std::move(folder)) {
  if (folder_.empty()) Refuse("-o needs a folder's name");
  std::error_code error;
  created_ = fs::create_directories(folder_, error);
  if (error) Refuse("cannot create the folder {}: {}", folder_.string(), error.message());
  std::string stage = folder_ / "partial-XXXXXX";
  if (mkdtemp(stage.data()) == nullptr) {
    Refuse("cannot write in {}: {}", folder_.string(), std::strerror(errno));
  }
  stage_ = stage;
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(stage_, ignored);
  if (created_) rmdir(folder_.c_str());
}

void StagedFolder::RequireAbsent(const std::string& name) const {
  std::error_code unreadable;
  if (fs::exists(fs::symlink_status(folder_ / name, unreadable))) {
    Refuse("{} exists already; remove it or name another folder", (folder_ / name).string());
  }
}

void StagedFolder::RequireRoom(int64_t bytes) const {
  std::error_code unknown;
  const uintmax_t room = fs::space(stage_, unknown).available;
  if (unknown || std::cmp_less_equal(bytes, room)) return;
  Fail(ErrorKind::kUnavailable, "{} more would go to {}, and its disk has {} free",
       BytesText(bytes), folder_.string(), BytesText(static_cast<int64_t>(room)));
}

int StagedFolder::Add(const std::string& path, int64_t bytes) {
  if (!StaysInside(path) || bytes < 0 || !paths_.insert(path).second) {
    Fail(ErrorKind::kInternal, "will not write a file named {}, of {} bytes", Quoted(path), bytes);
  }
  RequireAbsent(*fs::path(path).begin());
  CheckFile(Descriptor(Draft(files_.size()), O_WRONLY | O_CREAT | O_EXCL).Close(), folder_ / path);
  files_.push_back({path, bytes});
  return static_cast<int>(files_.size()) - 1;
}

void StagedFolder::Write(int file, int64_t offset, std::string_view bytes) {
  if (file < 0 || file >= std::ssize(files_) || offset < 0 ||
      offset > files_[file].bytes - std::ssize(bytes)) {
    Fail(ErrorKind::kInternal, "{} bytes at {} of file {} fit no file that was announced",
         bytes.size(), offset, file);
  }
  Descriptor draft(Draft(file), O_WRONLY);
  CheckFile(draft.WriteAt(offset, bytes) && draft.Close(), folder_ / files_[file].path);
  NoteWritten(files_[file], offset, offset + std::ssize(bytes));
}

void StagedFolder::AddWhole(const std::string& path, std::string_view bytes) {
  Write(Add(path, std::ssize(bytes)), 0, bytes);
}

void StagedFolder::NoteWritten(File& file, int64_t start, int64_t end) {
  auto range = file.ranges.upper_bound(start);
  if (range != file.ranges.begin() && std::prev(range)->second >= start) --range;
  for (; range != file.ranges.end() && range->first <= end; range = file.ranges.erase(range)) {
    start = std::min(start, range->first);
    end = std::max(end, range->second);
    written_ -= range->second - range->first;
  }
  file.ranges[start] = end;
  written_ += end - start;
}

void StagedFolder::Clear() {
  for (size_t file = 0; file < files_.size(); ++file) fs::remove(Draft(file));
  files_.clear();
  paths_.clear();
  written_ = 0;
}

void StagedFolder::Commit() {
  for (size_t index = 0; index < files_.size(); ++index) {
    const File& file = files_[index];
    if (file.bytes > 0 && file.ranges != decltype(file.ranges){{0, file.bytes}}) {
      Fail(ErrorKind::kInternal, "a part of {} never came", file.path.string());
    }
    CheckFile(Descriptor(Draft(index), O_WRONLY).Sync(), folder_ / file.path);
  }
  for (const File& file : files_) RequireAbsent(*file.path.begin());
  for (size_t index = 0; index < files_.size(); ++index) {
    const fs::path file = folder_ / files_[index].path;
    fs::create_directories(file.parent_path());
    CheckFile(RenameWithoutReplacing(Draft(index), file), file);
  }
}

fs::path StagedFolder::Draft(size_t file) const { return stage_ / fmt::format("{}.part", file); }

}  // namespace kvlab
