#pragma once

#include <cstdint>
#include <filesystem>

namespace kvlab {

// The memory that this process could still take without swapping or passing its cgroups' limits.
int64_t AvailableHostBytes();

// The least memory left under the limit of any cgroup (v1 or v2) that `membership` names, or of its
// ancestors. The page cache counts as free. Outside tests the arguments are /proc/self/cgroup and
// /sys/fs/cgroup.
int64_t CgroupRoom(const std::filesystem::path& membership, const std::filesystem::path& mount);

// This process's largest resident size since it last asked for a reset.
int64_t PeakResidentBytes();
void ResetPeakResidentBytes();

}  // namespace kvlab
