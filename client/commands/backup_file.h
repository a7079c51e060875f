#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "common/base/descriptor.h"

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
  std::filesystem::path file_;
  std::string draft_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

}  // namespace kvlab
