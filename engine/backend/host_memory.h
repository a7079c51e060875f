#pragma once

#include <cstdint>
#include <filesystem>

namespace kvlab {

// The memory that this process could still take without swapping or passing its cgroups' limits.
int64_t AvailableHostBytes();

// Returns the bytes left under the tightest memory limit of the cgroups (v1 or v2) listed in the
// file `membership`, and of their ancestors. The page cache counts as free. Outside tests, the
// arguments are /proc/self/cgroup and /sys/fs/cgroup.
int64_t CgroupRoom(const std::filesystem::path& membership, const std::filesystem::path& mount);

// Returns this process's peak resident memory since the last ResetPeakResidentBytes().
int64_t PeakResidentBytes();
void ResetPeakResidentBytes();

}  // namespace kvlab
