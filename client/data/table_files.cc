#include "client/data/table_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/npy.h"
#include "common/base/spelling.h"

namespace kvlab {

std::string TableFiles::PathFor(const std::string& owner) {
  const std::string name = owner.substr(owner.find('/') + 1);
  std::string safe = name.empty() ? "_" : name;
  std::ranges::replace_if(
      safe, [](char c) { return c == '/' || c == '\\' || c == '~'; }, '_');
  if (safe[0] == '.') safe[0] = '_';
  // A name that had to be changed always gets a "~N" suffix, so it cannot match an unchanged name.
  const std::string stem = (owner.starts_with("probe/") ? "probes/" : "") + safe;
  for (int number = safe == name ? 0 : 1;; ++number) {
    std::string path = number == 0 ? stem : fmt::format("{}~{}", stem, number);
    if (taken_.insert(LowerAscii(path)).second) return path;
  }
}

void TableFiles::Add(const Table& table) {
  if (std::ranges::count(owners_, table.owner, &Owner::owner) == 0) {
    owners_.push_back({table.owner, PathFor(table.owner)});
  }
  Owner& owner = *std::ranges::find(owners_, table.owner, &Owner::owner);
  const std::string npy = table.npy.empty() ? EncodeNpy(table.shape, table.values) : table.npy;
  folder_.AddWhole(fmt::format("{}/layer{}/{}.npy", owner.path, table.layer, table.name), npy);
  ++owner.files;
  owner.bytes += std::ssize(npy);
}

}  // namespace kvlab
