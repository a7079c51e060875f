#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

#include "common/base/descriptor.h"

// These helpers write into a folder of downloads that other processes use at the same time. If a
// write fails, they throw an Error of kind kUnavailable.
namespace kvlab {

// Whether the file exists. Returns false if its folder cannot be read.
bool Exists(const std::filesystem::path& file);

void CreateParentFolder(const std::filesystem::path& file);

// Replaces a file atomically, so that a reader sees either the old contents or the new ones.
void ReplaceFile(const std::filesystem::path& file, std::string_view contents);

// Works like ReplaceFile(), but returns false on failure. Use it for a file that is optional.
bool TryReplaceFile(const std::filesystem::path& file, std::string_view contents);

// A file that is open for writing. The file and its folder are created if they are missing.
class WritableFile {
 public:
  explicit WritableFile(std::filesystem::path file);

  int64_t size() const;
  void Write(int64_t offset, std::string_view bytes) {
    CheckFile(descriptor_.WriteAt(offset, bytes), file_);
  }
  void Sync() { CheckFile(descriptor_.Sync(), file_); }

  // Takes an exclusive flock, and holds it until this object is destroyed. While another process
  // holds the lock, `waiting` is called repeatedly, and may throw to give up.
  void Lock(const std::function<void()>& waiting);

 private:
  std::filesystem::path file_;
  Descriptor descriptor_;
};

}  // namespace kvlab
