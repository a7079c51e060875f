#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

// New files for a folder. They grow in a subfolder "partial-XXXXXX", and get their names only once
// all are whole and on disk. Nothing that the folder already holds is changed or added to.
class StagedFolder {
 public:
  // Creates the folder if need be, and refuses one that cannot be written.
  explicit StagedFolder(std::filesystem::path folder);
  // Removes what was not committed, and a folder that it created and left empty.
  ~StagedFolder();
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  int64_t written() const { return written_; }  // A byte that was written twice counts once.

  // Refuses if the folder has an entry of this name.
  void RequireAbsent(const std::string& name) const;
  // Fails unless the disk has room for this many more bytes.
  void RequireRoom(int64_t bytes) const;

  // Adds a file and returns its number, counting from 0. `path` need not be trusted: this fails if
  // it leads out of the folder or is used twice.
  int Add(const std::string& path, int64_t bytes);
  void Write(int file, int64_t offset, std::string_view bytes);
  void AddWhole(const std::string& path, std::string_view bytes);

  // Forgets every file.
  void Clear();

  // Moves the files into the folder, in the order they were added. Fails if a byte is missing.
  void Commit();

 private:
  struct File {
    std::filesystem::path path;
    int64_t bytes = 0;
    std::map<int64_t, int64_t> ranges;  // The written ranges, from start to end. No two touch.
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
