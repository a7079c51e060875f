#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace kvlab {

// The file that a search keeps its best arm in. Its last line names the search and has a checksum
// of the rest, so a file that anybody else wrote or edited is known, and is never replaced.
class WinnerFile {
 public:
  // Refuses such a file, and the `experiment` that the search starts from.
  WinnerFile(std::filesystem::path file, const std::filesystem::path& experiment);

  struct Progress {
    std::string search;  // A hash of all that decides its rounds.
    int64_t trials = 0;
    bool raced = false;
    bool ended = false;
  };

  // Writes `text` unless the file holds something better: the same search after more trials, or
  // another's winner while this one has only a guess. Returns whether it wrote.
  bool Save(const std::string& text, const Progress& progress) const;

 private:
  // Empty if there is no file, or an empty one.
  std::optional<Progress> Read() const;

  std::filesystem::path file_;
};

}  // namespace kvlab
