#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "client/data/staged_folder.h"
#include "common/job/dump_part.h"

namespace kvlab {

// Turns the parts of a dump into its folder's files.
class DumpFiles {
 public:
  // Refuses a folder that holds any file of a dump.
  explicit DumpFiles(const std::filesystem::path& folder);

  // Drops any files that were begun earlier, and returns the total size of the new ones.
  int64_t Begin(const DumpListing& listing);
  // Fails if the dump's files would not fit on the disk.
  void RequireRoom() const { folder_.RequireRoom(total_); }
  void Write(const DumpPiece& piece) { folder_.Write(piece.file, piece.offset, piece.data); }

  int64_t total() const { return total_; }
  int64_t written() const { return folder_.written(); }

  // Adds dump.json, and gives all files their final names. dump.json appears last.
  void Commit(const Experiment& experiment);

 private:
  StagedFolder folder_;
  std::optional<DumpListing> listing_;
  int64_t total_ = 0;
};

}  // namespace kvlab
