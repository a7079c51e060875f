#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

struct DumpFile {
  std::string path;  // Inside the dump's folder: "tokens.npy", "layer3/keys.npy".
  int64_t bytes = 0;

  bool operator==(const DumpFile&) const = default;
};

// Where a dump job's files go. Either method may block, and may throw to stop the job.
class DumpSink {
 public:
  virtual ~DumpSink() = default;

  // Called before the model runs. A job that starts again with smaller tiles calls it again, and
  // then writes everything again.
  virtual void Begin(const std::vector<DumpFile>& files) = 0;

  // Each byte of each file is written once, in any order, in pieces of at most 4 MiB.
  virtual void Write(int file, int64_t offset, std::string_view bytes) = 0;
};

}  // namespace kvlab
