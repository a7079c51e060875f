#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

#include "common/base/descriptor.h"

// These helpers write into a cache folder that other processes use at the same time.
namespace kvlab {

// Whether the file exists. Returns false if its folder cannot be read.
bool Exists(const std::filesystem::path& file);

// Creates the folder that holds `file`. Like every write here, it fails with kUnavailable.
void CreateParentFolder(const std::filesystem::path& file);

// Writes a file in one step: a reader sees the old contents or the new.
void ReplaceFile(const std::filesystem::path& file, std::string_view contents);

// Works like ReplaceFile(), but returns false on failure. Use it for a file that only saves work.
bool TryReplaceFile(const std::filesystem::path& file, std::string_view contents);

// An open file, created with its folder if need be.
class WritableFile {
 public:
  explicit WritableFile(std::filesystem::path file);

  int64_t size() const;
  void Write(int64_t offset, std::string_view bytes) {
    CheckFile(descriptor_.WriteAt(offset, bytes), file_);
  }
  void Sync() { CheckFile(descriptor_.Sync(), file_); }

  // Takes an exclusive flock until this object ends. `waiting` is called often while another
  // process holds it, and may throw.
  void Lock(const std::function<void()>& waiting);

 private:
  std::filesystem::path file_;
  Descriptor descriptor_;
};

}  // namespace kvlab
