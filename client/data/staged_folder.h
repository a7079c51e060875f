#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

// Adds new files to a folder. They are written in a temporary subfolder, and are moved into place
// only when all are complete and on disk. Existing files and subfolders are never changed.
class StagedFolder {
 public:
  // Creates the folder if need be, and throws if it is not writable.
  explicit StagedFolder(std::filesystem::path folder);
  // Removes uncommitted files. If the constructor created the folder, it is removed too if empty.
  ~StagedFolder();
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  int64_t written() const { return written_; }  // A byte that was written twice counts once.

  void RequireAbsent(const std::string& name) const;
  void RequireRoom(int64_t bytes) const;

  // Adds a file and returns its number, counting from 0. `path` need not be trusted: this fails if
  // it leads out of the folder or is used twice.
  int Add(const std::string& path, int64_t bytes);
  void Write(int file, int64_t offset, std::string_view bytes);
  void AddWhole(const std::string& path, std::string_view bytes);

  void Clear();

  // Moves the files into the folder, in the order they were added. Fails if a byte is missing.
  void Commit();

 private:
  struct File {
    std::filesystem::path path;
    int64_t bytes = 0;
    // Maps the start of each written byte range to its end. Ranges that touch are merged.
    std::map<int64_t, int64_t> ranges;
  };

  std::filesystem::path Draft(size_t file) const;
  void NoteWritten(File& file, int64_t start, int64_t end);

  std::filesystem::path folder_;
  bool created_ = false;
  std::filesystem::path stage_;
  std::vector<File> files_;
  std::set<std::string> paths_;
  int64_t written_ = 0;
};

}  // namespace kvlab
