#include "client/report/output_file.h"

#include "common/base/cache_files.h"
#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {

namespace fs = std::filesystem;

ReportFormat FormatOfFile(const fs::path& file) {
  const std::string extension = LowerAscii(file.extension().string());
  if (extension == ".html" || extension == ".htm") return ReportFormat::kHtml;
  if (extension == ".md" || extension == ".markdown") return ReportFormat::kMarkdown;
  if (extension == ".svg") return ReportFormat::kSvg;
  Refuse("{} does not end in .html, .md or .svg; rename it or give --format", file.string());
}

void CheckOutput(const fs::path& file) {
  if (file.empty()) Refuse("-o needs a file's name");
  if (fs::exists(file) && !fs::is_regular_file(file))
    Refuse("{} is not a plain file", file.string());
  if (!fs::is_directory(fs::weakly_canonical(fs::absolute(file)).parent_path())) {
    Refuse("cannot write {}: its folder does not exist", file.string());
  }
}

void ReplaceOutput(const fs::path& file, std::string_view contents) {
  CheckOutput(file);
  const fs::file_status old = fs::status(file);
  const fs::path target = fs::weakly_canonical(fs::absolute(file));
  ReplaceFile(target, contents);
  if (fs::exists(old)) fs::permissions(target, old.permissions());
}

}  // namespace kvlab
