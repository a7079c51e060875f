#pragma once

#include <cstdint>
#include <filesystem>

namespace kvlab {

// What the machine could give without swapping, and this process's control groups allow.
int64_t AvailableHostBytes();

// The least room under the memory limits of the groups that `membership` (/proc/self/cgroup) names
// and of those above them, in either version of cgroups. Cached files count as room. `mount` is
// /sys/fs/cgroup.
int64_t CgroupRoom(const std::filesystem::path& membership, const std::filesystem::path& mount);

// This process's largest resident size since it last asked for a reset.
int64_t PeakResidentBytes();
void ResetPeakResidentBytes();

}  // namespace kvlab
