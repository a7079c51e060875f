#include <fstream>

#include "server/store/database.h"
#include "server/store/store.h"

namespace kvlab {
namespace {

constexpr size_t kChunkBytes = 1 << 20;

// Copies the database to a temporary file, and returns that file open and already unlinked. Sending
// from a copy means that a slow client does not keep a read transaction open on the database.
std::ifstream OpenCopy(const std::filesystem::path& file) {
  const std::string copy = file.string() + "-copying";
  std::error_code ignored;
  std::filesystem::remove(copy, ignored);  // A crash may have left an old copy.
  try {
    const SQLite::Database source(file.string(), SQLite::OPEN_READONLY, kBusyTimeoutMs);
    SQLite::Statement vacuum(source, "VACUUM INTO ?");
    Query(vacuum, copy).Run();
  } catch (const SQLite::Exception& error) {
    std::filesystem::remove(copy, ignored);
    Fail(ErrorKind::kUnavailable, "cannot copy the database: {}", error.what());
  }
  std::ifstream stream(copy, std::ios::binary);
  std::filesystem::remove(copy, ignored);
  return stream;
}

}  // namespace

void Store::Backup(const std::function<void(std::string_view)>& write) {
  std::unique_lock lock(backup_mutex_);
  std::ifstream copy = OpenCopy(file_);
  lock.unlock();
  std::string chunk(kChunkBytes, '\0');
  while (copy.read(chunk.data(), std::ssize(chunk)).gcount() > 0) {
    write({chunk.data(), static_cast<size_t>(copy.gcount())});
  }
  if (copy.bad() || !copy.eof()) Fail(ErrorKind::kUnavailable, "cannot read the database's copy");
}

}  // namespace kvlab
