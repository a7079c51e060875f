#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/job/dump.h"
#include "common/job/status.h"

// A dump on its way from a worker, through the coordinator, to kvctl.
namespace kvlab {

inline constexpr int64_t kMaxDumpPartBytes = int64_t{8} << 20;

struct DumpListing {
  std::vector<DumpFile> files;
  PinnedModel model;
  std::string device;
};

struct DumpPiece {
  int file = 0;  // An index into DumpListing::files.
  int64_t offset = 0;
  std::string data;
};

struct DumpPart {
  std::optional<DumpListing> listing;  // It starts the dump again: earlier pieces are discarded.
  std::vector<DumpPiece> pieces;

  bool empty() const { return !listing && pieces.empty(); }
};

// One message to the client that asked for a dump. Exactly one of its members is set.
struct DumpUpdate {
  std::optional<ExperimentStatus> status;
  std::optional<DumpPart> part;
};

// What became of a part that a worker sent.
enum class DumpReceipt {
  kTaken,
  kNoRoom,   // The reader lags behind: send it again later.
  kNotHeld,  // The attempt was lost or cancelled.
};

}  // namespace kvlab
