#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace kvlab {

// The file in which a search saves its best arm. Its last line records the search's progress and a
// checksum. A wrong checksum means that a person wrote or edited the file, so it is never replaced.
class WinnerFile {
 public:
  // Throws if `file` has contents without a valid checksum, or is the search's input, `experiment`.
  WinnerFile(std::filesystem::path file, const std::filesystem::path& experiment);

  struct Progress {
    std::string search;  // A hash of the search's inputs, which identifies it.
    int64_t trials = 0;
    bool raced = false;  // Whether the best arms were measured, and so are more than a guess.
    bool ended = false;
  };

  // Writes `text` unless the file's result should be kept, and returns whether it wrote. A result
  // of the same search is kept if it has more trials, or as many while `progress.ended` is false. A
  // result of another search is kept if it was measured and the new one is only a guess.
  bool Save(const std::string& text, const Progress& progress) const;

  // Puts back the winner that the file held before this search, and returns whether there was one.
  bool Restore() const;

 private:
  // Returns the progress in the file's last line, or nothing if the file is missing or empty.
  std::optional<Progress> Read() const;

  std::filesystem::path file_;
  std::string earlier_winner_;  // The file as this search found it, if it held more than a guess.
};

}  // namespace kvlab
