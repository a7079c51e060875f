#include "common/fetch/pinned_zip.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <memory>
#include <new>
#include <string>

#include "common/base/cache_files.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/hash.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxArchiveBytes = 64 << 20;

// Extracts `file` from the archive. It reports no errors, since the caller checks the hash.
std::string ReadMember(std::string_view zip, const PinnedFile& file) {
  const std::shared_ptr<archive> reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  archive_read_support_format_zip(reader.get());
  if (archive_read_open_memory(reader.get(), zip.data(), zip.size()) != ARCHIVE_OK) return "";
  archive_entry* entry = nullptr;
  while (archive_read_next_header(reader.get(), &entry) == ARCHIVE_OK) {
    const char* path = archive_entry_pathname(entry);
    if (path == nullptr || path != file.path) continue;
    std::string contents(file.size, '\0');
    archive_read_data(reader.get(), contents.data(), contents.size());
    return contents;
  }
  return "";
}

}  // namespace

bool PinnedFile::IsIn(const fs::path& folder) const {
  std::error_code absent;
  return fs::is_regular_file(folder / path, absent) && Sha256OfFile(folder / path) == sha256;
}

void FetchPinnedZip(const HttpRequest& request, std::span<const PinnedFile> files,
                    const fs::path& folder) {
  WritableFile lock(folder / "download.lock");
  lock.Lock([&] { request.Report(0, 0); });
  if (std::ranges::all_of(files, [&](const PinnedFile& file) { return file.IsIn(folder); })) return;

  const fs::path partial = folder / "download.incomplete";
  std::error_code absent;
  fs::remove(partial, absent);
  HttpDownload(request, partial, kMaxArchiveBytes);
  const std::string zip = ReadFile(partial);
  fs::remove(partial, absent);

  for (const PinnedFile& file : files) {
    const std::string contents = ReadMember(zip, file);
    if (Sha256(contents) != file.sha256) {
      Fail(ErrorKind::kUnavailable, "{} does not hold {} with the expected hash", request.url,
           file.path);
    }
    ReplaceFile(folder / file.path, contents);
  }
}

}  // namespace kvlab
