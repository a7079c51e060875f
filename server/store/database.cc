#include "server/store/database.h"

#include <SQLiteCpp/Transaction.h>
#include <sqlite3.h>

#include <iterator>

#include "server/store/store.h"

namespace kvlab {
namespace {

// Migration i takes a database from user_version i to i + 1.
constexpr const char* kMigrations[] = {
#include "migrations.inc"
};
constexpr auto kVersion = static_cast<int>(std::size(kMigrations));

constexpr int kApplicationId = 0x6b766c62;  // "kvlb"

}  // namespace

// The path is made absolute, or SQLite would give ":memory:" and "file:" their own meanings.
Database::Database(const std::filesystem::path& file) try
    : lock_(file),
      connection_(std::filesystem::absolute(file).string(),
                  SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE, kBusyTimeoutMs) {
  Migrate(file);
  connection_.exec("PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY");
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
      connection_.exec(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                                   kApplicationId, version + 1));
    });
  }
}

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

void Store::Transact(const std::function<void()>& changes) { db_->Transact(changes); }

}  // namespace kvlab
