#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

struct DumpFile {
  std::string path;  // It is relative to the dump's folder, such as "layer3/keys.npy".
  int64_t bytes = 0;

  bool operator==(const DumpFile&) const = default;
};

// Receives the files of queries, keys and values that a dump job writes. A method may block, and
// may throw to stop the job.
class DumpSink {
 public:
  virtual ~DumpSink() = default;

  // Announces the files before the model runs. If the job restarts to use less memory, it calls
  // this again and rewrites every file.
  virtual void Begin(const std::vector<DumpFile>& files) = 0;

  // Each byte of each file is written once, in any order, in pieces of at most 4 MiB.
  virtual void Write(int file, int64_t offset, std::string_view bytes) = 0;
};

}  // namespace kvlab
