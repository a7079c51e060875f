#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "common/reader/fields.h"

namespace kvlab {

// Freezes the scripts and table folders that quantizers name into an experiment.
class AttachmentReader {
 public:
  // Relative paths start from `folder`. `experiment` must outlive the reader. What it holds
  // already is all that the quantizers of its earlier files can name.
  AttachmentReader(std::filesystem::path folder, Experiment& experiment);

  // Each returns the hash of what that key of `fields` names.
  std::string ReadScript(const Fields& fields);
  std::string ReadTables(const Fields& fields);

 private:
  template <typename Attachment, typename Load>
  std::string Attach(const Fields& fields, const std::string& key, std::vector<Attachment>& all,
                     const Load& load);

  std::filesystem::path folder_;
  Experiment& experiment_;
  std::map<std::string, std::string> hashes_;  // By key and path.
  int64_t table_bytes_ = 0;
};

// The `options` of a script's quantizer, as Codec::options.
std::string ReadOptions(const Fields& fields, Sweep& sweep);

}  // namespace kvlab
