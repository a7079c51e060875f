#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "client/data/staged_folder.h"
#include "common/job/dump_part.h"

namespace kvlab {

// Writes the files of `kvctl dump` into a folder, as their pieces arrive from a worker.
class DumpFiles {
 public:
  // Throws if the folder already has files from an earlier dump.
  explicit DumpFiles(const std::filesystem::path& folder);

  // Starts the listed files, discarding any earlier ones, and returns their total size in bytes.
  int64_t Begin(const DumpListing& listing);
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
