#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "common/reader/fields.h"

namespace kvlab {

// Loads the Python scripts and saved arrays (tables) that an experiment file names, and adds them
// to the experiment.
class AttachmentReader {
 public:
  // Relative paths start from `folder`. `experiment` must outlive the reader. With --extend,
  // `experiment` must already hold the stored experiment's scripts and tables, because those are
  // not read from disk again.
  AttachmentReader(std::filesystem::path folder, Experiment& experiment)
      : folder_(std::move(folder)), experiment_(experiment) {}

  // These read the keys `script` and `tables`, and return the hash of what the key names.
  std::string ReadScript(const Fields& fields);
  std::string ReadTables(const Fields& fields);

 private:
  template <typename Attachment, typename Load>
  std::string Attach(const Fields& fields, const std::string& key, std::vector<Attachment>& all,
                     const Load& load);

  std::filesystem::path folder_;
  Experiment& experiment_;
  std::map<std::string, std::string> hashes_;  // Maps "KEY PATH" to the hash of what was loaded.
  int64_t table_bytes_ = 0;
};

// Reads a script's `options` as a JSON object with sorted keys.
std::string ReadOptions(const Fields& fields, Sweep& sweep);

}  // namespace kvlab
