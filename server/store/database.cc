#include "server/store/database.h"

#include <SQLiteCpp/Transaction.h>
#include <spdlog/spdlog.h>
#include <sqlite3.h>

#include <array>
#include <fstream>
#include <iterator>

#include "server/store/store.h"
#include "server/store/upgrade.h"

namespace kvlab {
namespace {

// Migration i takes a database from user_version i to i + 1.
constexpr const char* kMigrations[] = {
#include "migrations.inc"
};
constexpr auto kVersion = static_cast<int>(std::size(kMigrations));
constexpr int kVersionOfUpgradedRows = 7;

constexpr int kApplicationId = 0x6b766c62;  // "kvlb"

// These triggers note each experiment whose job counts change, for OpenExperiments() to reread.
constexpr const char* kWatchChanges =
    "CREATE TEMP TABLE changed_experiments (id INTEGER PRIMARY KEY);"
    "CREATE TEMP TRIGGER new_count AFTER INSERT ON job_counts BEGIN"
    "  INSERT INTO changed_experiments VALUES (new.experiment_id) ON CONFLICT DO NOTHING; END;"
    "CREATE TEMP TRIGGER changed_count AFTER UPDATE ON job_counts BEGIN"
    "  INSERT INTO changed_experiments VALUES (new.experiment_id) ON CONFLICT DO NOTHING; END";

// Returns the size that the file should have, according to its SQLite header. If the header itself
// is truncated, this returns a header's size. If the file is not an SQLite database, it returns 0.
uintmax_t StatedBytes(const std::filesystem::path& file) {
  constexpr std::string_view kMagic = "SQLite format 3";
  std::array<char, 100> header{};
  const size_t got = std::ifstream(file).read(header.data(), header.size()).gcount();
  if (!kMagic.starts_with(std::string_view(header.data(), std::min(got, kMagic.size())))) return 0;
  if (got < header.size()) return header.size();
  const auto number = [&](int first, int bytes) {
    uintmax_t value = 0;
    for (int i = first; i < first + bytes; ++i)
      value = value << 8 | static_cast<uint8_t>(header[i]);
    return value;
  };
  return (number(16, 2) == 1 ? 65536 : number(16, 2)) * number(28, 4);
}

// Whether the database passes SQLite's integrity check when read with its write-ahead log. A crash
// during a checkpoint can leave the file too short, while the log still has the missing pages.
bool IsWholeWithItsLog(const std::string& file) try {
  return SQLite::Database(file, SQLite::OPEN_READONLY)
             .execAndGet("PRAGMA quick_check(1)")
             .getString() == "ok";
} catch (const SQLite::Exception&) {
  return false;
}

// Throws if the file is truncated, since SQLite would read zeros for the rest and then write to it.
// Returns the absolute path, so that SQLite gives ":memory:" and "file:" no special meaning.
std::string UnlessCutOff(const std::filesystem::path& file) {
  const auto size_of = [](const std::string& name) {
    std::error_code absent;
    const uintmax_t size = std::filesystem::file_size(name, absent);
    return absent ? 0 : size;
  };
  std::string path = std::filesystem::weakly_canonical(std::filesystem::absolute(file));
  const uintmax_t size = size_of(path);
  const bool has_log = size_of(path + "-wal") > 0;
  const bool whole =
      size == 0 ? !has_log : size >= StatedBytes(path) || (has_log && IsWholeWithItsLog(path));
  if (whole) return path;
  Refuse(
      "the database {} is cut off after {} bytes, and is left as it is; restore it from a backup",
      file.string(), size);
}

}  // namespace

Database::Database(const std::filesystem::path& file) try
    : lock_(file),
      connection_(UnlessCutOff(file), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE,
                  kBusyTimeoutMs) {
  Migrate(file);
  EnableShrinking();
  connection_.exec("PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY");
  connection_.exec(kWatchChanges);
} catch (const SQLite::Exception& error) {
  Refuse("cannot open the database {}: {}", file.string(), error.what());
}

SQLite::Statement& Database::Compiled(const std::string& sql) {
  return statements_.try_emplace(sql, connection_, sql).first->second;
}

void Database::Migrate(const std::filesystem::path& file) {
  // Nothing is written until the file is known to be ours.
  if (Value<int>("PRAGMA application_id") != kApplicationId &&
      Value<int>("SELECT count(*) FROM sqlite_schema") != 0) {
    Refuse("{} is another program's database", file.string());
  }
  const int found = Value<int>("PRAGMA user_version").value();
  if (found < 0 || found > kVersion) {
    Refuse("{} is from a newer kvlab (database version {}; this kvlab reads up to {})",
           file.string(), found, kVersion);
  }
  connection_.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  for (int version = found; version < kVersion; ++version) {
    Transact([&] {
      connection_.exec(kMigrations[version]);
      if (version + 1 == kVersionOfUpgradedRows) UpgradeStoredRows(*this);
      connection_.exec(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                                   kApplicationId, version + 1));
    });
  }
}

// Turns on auto_vacuum, which shrinks the file when rows are deleted. That needs one rewrite of the
// file. If it fails, as on a full disk, the database still works but does not shrink.
void Database::EnableShrinking() {
  connection_.exec("PRAGMA journal_size_limit = 8388608");
  if (Value<int>("PRAGMA auto_vacuum") != 0) return;
  try {
    connection_.exec("PRAGMA auto_vacuum = FULL; VACUUM");
  } catch (const SQLite::Exception& error) {
    spdlog::warn("the database cannot shrink until a later start has rewritten it: {}",
                 error.what());
  }
  EmptyLog();
}

void Database::EmptyLog() { connection_.tryExec("PRAGMA wal_checkpoint(TRUNCATE)"); }

void Database::Transact(const std::function<void()>& changes) {
  try {
    SQLite::Transaction transaction(connection_, SQLite::TransactionBehavior::IMMEDIATE);
    changes();
    transaction.commit();
  } catch (const SQLite::Exception& error) {
    const int code = error.getErrorCode();
    const bool may_pass = code == SQLITE_FULL || code == SQLITE_IOERR || code == SQLITE_BUSY;
    Fail(may_pass ? ErrorKind::kUnavailable : ErrorKind::kInternal,
         "cannot write to the database: {}", error.what());
  }
}

Store::Store(const std::filesystem::path& file, const Clock& clock)
    : file_(std::filesystem::absolute(file)),
      db_(std::make_unique<Database>(file)),
      clock_(clock) {}

Store::~Store() = default;

void Store::Transact(const std::function<void()>& changes) {
  try {
    db_->Transact(changes);
  } catch (...) {
    open_.reset();  // This cache may contain changes that were just rolled back.
    throw;
  }
}

}  // namespace kvlab
