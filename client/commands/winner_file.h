#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace kvlab {

// The file that a search keeps its best arm in. Its last line identifies the search and has a
// checksum of the rest. A file that somebody else wrote or edited fails that check, and is never
// replaced.
class WinnerFile {
 public:
  // Refuses a file that fails the check, and one that is the search's own `experiment`.
  WinnerFile(std::filesystem::path file, const std::filesystem::path& experiment);

  struct Progress {
    std::string search;  // A hash of all that decides which experiments the search runs.
    int64_t trials = 0;
    bool raced = false;
    bool ended = false;
  };

  // Writes `text` unless the file holds something better: the same search after more trials, or
  // another's winner while this one has only a guess. Returns whether it wrote.
  bool Save(const std::string& text, const Progress& progress) const;

 private:
  // Returns the progress in the file's last line, or nothing if the file is missing or empty.
  std::optional<Progress> Read() const;

  std::filesystem::path file_;
};

}  // namespace kvlab
