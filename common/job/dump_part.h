#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/job/dump.h"
#include "common/job/status.h"

// `kvctl dump` saves a model's queries, keys and values as files. These types carry the files from
// a worker, through the coordinator, to kvctl.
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
  std::optional<DumpListing> listing;  // A listing restarts the dump and voids all earlier pieces.
  std::vector<DumpPiece> pieces;

  bool empty() const { return !listing && pieces.empty(); }
};

// One message to the client that asked for a dump. Exactly one of its members is set.
struct DumpUpdate {
  std::optional<ExperimentStatus> status;
  std::optional<DumpPart> part;
};

// The coordinator's reply when a worker sends it a part of a dump.
enum class DumpReceipt {
  kTaken,
  kNoRoom,   // kvctl has not yet read the earlier parts, so send this one again later.
  kNotHeld,  // The job was cancelled, or is no longer assigned to this worker.
};

}  // namespace kvlab
