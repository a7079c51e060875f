#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

namespace kvlab {

// A new file, open to its owner only, that gets its name once it is whole and on disk. Until then
// it is a draft beside that name, which the destructor removes.
class BackupFile {
 public:
  // Refuses a name that is taken.
  explicit BackupFile(std::filesystem::path file);
  ~BackupFile();

  void Append(std::string_view bytes);

  // Returns the file's size. It replaces nothing, not even a file that has appeared meanwhile.
  int64_t Commit();

 private:
  void Check(bool succeeded) const;

  std::filesystem::path file_;
  std::string draft_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_{nullptr, std::fclose};
};

}  // namespace kvlab
