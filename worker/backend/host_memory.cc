#include "worker/backend/host_memory.h"

#include <fstream>
#include <string>

#include "common/error.h"

namespace kvlab {
namespace {

// Reads a line such as "VmHWM:   1234 kB".
int64_t ProcBytes(const char* file, const char* label) {
  std::ifstream stream(file);
  for (std::string word; stream >> word;) {
    int64_t kibibytes = 0;
    if (word == label && stream >> kibibytes) return kibibytes * 1024;
  }
  Fail(ErrorKind::kUnavailable, "{} has no line \"{}\"", file, label);
}

}  // namespace

int64_t AvailableHostBytes() { return ProcBytes("/proc/meminfo", "MemAvailable:"); }

int64_t PeakResidentBytes() { return ProcBytes("/proc/self/status", "VmHWM:"); }

void ResetPeakResidentBytes() { std::ofstream("/proc/self/clear_refs") << "5"; }

}  // namespace kvlab
