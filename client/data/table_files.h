#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "client/data/staged_folder.h"
#include "common/experiment/experiment.h"

namespace kvlab {

// Writes tables as ARM/layerN/NAME.npy, and probes' as probes/PROBE/layerN/NAME.npy.
class TableFiles {
 public:
  struct Owner {
    std::string owner;  // The arm or probe that uses these tables.
    // The owner's subfolder. If its name is not a safe folder name, or differs from an earlier one
    // only in case, the unsafe characters become "_" and "~1", "~2" and so on is added.
    std::string path;
    int64_t files = 0;
    int64_t bytes = 0;
  };

  explicit TableFiles(const std::filesystem::path& folder) : folder_(folder) {}

  // Writes the table's file. Refuses if the folder of its arm or probe existed before.
  void Add(const Table& table);
  void Commit() { folder_.Commit(); }

  const std::vector<Owner>& owners() const { return owners_; }

 private:
  std::string PathFor(const std::string& owner);

  StagedFolder folder_;
  std::vector<Owner> owners_;
  std::set<std::string> taken_{"probes"};  // Owners' paths, in lower case.
};

}  // namespace kvlab
