#include "engine/backend/host_memory.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>

#include "common/base/error.h"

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

// Returns nothing if the file is absent or says "max".
std::optional<int64_t> NumberIn(const std::filesystem::path& file) {
  int64_t number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

int64_t RoomIn(const std::filesystem::path& group, bool version_2) {
  const auto limit = NumberIn(group / (version_2 ? "memory.max" : "memory.limit_in_bytes"));
  if (!limit) return INT64_MAX;
  int64_t used =
      NumberIn(group / (version_2 ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  const std::string scope = version_2 ? "" : "total_";
  std::ifstream statistics(group / "memory.stat");
  int64_t bytes = 0;
  for (std::string name; statistics >> name >> bytes;) {
    if (name == scope + "active_file" || name == scope + "inactive_file") used -= bytes;
  }
  return *limit - std::clamp<int64_t>(used, 0, *limit);
}

}  // namespace

// Each line of `membership` is ID:CONTROLLERS:PATH, where CONTROLLERS is empty in cgroups v2. Every
// ancestor of PATH is read too, since a container may have its own cgroup at the root of `mount`.
int64_t CgroupRoom(const std::filesystem::path& membership, const std::filesystem::path& mount) {
  int64_t room = INT64_MAX;
  std::ifstream lines(membership);
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() && controllers != "memory") continue;
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      room = std::min(room, RoomIn(mount / controllers / group, controllers.empty()));
      if (group.empty()) break;
    }
  }
  return room;
}

int64_t AvailableHostBytes() {
  return std::min(ProcBytes("/proc/meminfo", "MemAvailable:"),
                  CgroupRoom("/proc/self/cgroup", "/sys/fs/cgroup"));
}

int64_t PeakResidentBytes() { return ProcBytes("/proc/self/status", "VmHWM:"); }

void ResetPeakResidentBytes() { std::ofstream("/proc/self/clear_refs") << "5"; }

}  // namespace kvlab
