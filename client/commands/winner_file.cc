#include "client/commands/winner_file.h"

#include <fmt/format.h>

#include <sstream>

#include "client/report/output_file.h"
#include "common/base/files.h"
#include "common/base/hash.h"

namespace kvlab {
namespace {

constexpr std::string_view kStamp = "\n# A search replaces this file only while it is unedited: ";
constexpr uintmax_t kLargestWinnerFile = 16 << 20;

std::string Stamped(const std::string& text, const WinnerFile::Progress& progress) {
  const std::string body = fmt::format("{}{}{} {} {:d} ", text, kStamp, progress.search,
                                       progress.trials, progress.raced);
  return body + Sha256(body).substr(0, 16) + '\n';
}

}  // namespace

WinnerFile::WinnerFile(std::filesystem::path file, const std::filesystem::path& experiment)
    : file_(std::move(file)) {
  CheckOutput(file_);
  std::error_code missing;
  if (std::filesystem::equivalent(file_, experiment, missing))
    Refuse("{} is the experiment itself; name another file with -o", file_.string());
  if (const std::optional<Progress> old = Read(); old && old->raced)
    earlier_winner_ = ReadFile(file_);
}

bool WinnerFile::Restore() const {
  if (earlier_winner_.empty()) return false;
  Read();  // It refuses a file that has been edited meanwhile.
  ReplaceOutput(file_, earlier_winner_);
  return true;
}

std::optional<WinnerFile::Progress> WinnerFile::Read() const {
  if (!std::filesystem::exists(file_) || std::filesystem::is_empty(file_)) return std::nullopt;
  const std::string text =
      std::filesystem::file_size(file_) <= kLargestWinnerFile ? ReadFile(file_) : "";
  Progress progress;
  if (const size_t at = text.rfind(kStamp); at != std::string::npos) {
    std::istringstream(text.substr(at + kStamp.size())) >> progress.search >> progress.trials >>
        progress.raced;
    if (Stamped(text.substr(0, at), progress) == text) return progress;
  }
  Refuse(
      "{} was edited or is not from a search, so it is kept; name another file with "
      "-o",
      file_.string());
}

bool WinnerFile::Save(const std::string& text, const Progress& progress) const {
  if (const std::optional<Progress> old = Read()) {
    const bool replaces =
        old->search == progress.search
            ? progress.trials > old->trials || (progress.trials == old->trials && progress.ended)
            : progress.raced || !old->raced;
    if (!replaces) return false;
  }
  ReplaceOutput(file_, Stamped(text, progress));
  return true;
}

}  // namespace kvlab
