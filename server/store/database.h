#pragma once

#include <SQLiteCpp/Database.h>
#include <SQLiteCpp/Statement.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <unordered_map>

#include "common/job/status.h"
#include "server/store/file_lock.h"

// A thin wrapper around SQLite. Only the code in server/store/ may include it.
namespace kvlab {

inline constexpr int kBusyTimeoutMs = 5000;

// Enums are stored as strings. kWords<Enum>[i] is the string for the enumerator with the value i.
template <typename Enum>
inline constexpr std::array<const char*, 0> kWords{};
template <>
inline constexpr std::array kWords<JobKind>{"prepare", "arm", "probes", "noise", "dump"};
template <>
inline constexpr std::array kWords<ScriptTrust>{"none", "local", "all"};
template <>
inline constexpr std::array kWords<JobState>{"waiting", "queued", "running",
                                             "done",    "failed", "cancelled"};
template <>
inline constexpr std::array kWords<AttemptState>{"running", "done", "failed", "lost", "cancelled"};
template <>
inline constexpr std::array kWords<ErrorKind>{"bad_input",      "out_of_memory", "unavailable",
                                              "cancelled",      "internal",      "not_here",
                                              "script_not_here"};

struct Blob {
  template <typename Container>
  explicit Blob(const Container& values) : bytes(std::as_bytes(std::span(values))) {}

  std::span<const std::byte> bytes;
};

// One execution of an SQL statement. Compiled statements are cached and shared, so two Query
// objects with the same SQL text must not exist at the same time.
class Query {
 public:
  template <typename... Parameters>
  explicit Query(SQLite::Statement& statement, const Parameters&... parameters)
      : statement_(statement) {
    Bind(parameters...);
  }
  Query(const Query&) = delete;
  Query& operator=(const Query&) = delete;

  // Resetting the statement releases its read lock on the database.
  ~Query() {
    statement_.tryReset();
    statement_.clearBindings();
  }

  // Resets the statement and binds new parameters, so that it can run again.
  template <typename... Parameters>
  Query& Bind(const Parameters&... parameters) {
    statement_.tryReset();
    [[maybe_unused]] int index = 0;
    (BindOne(++index, parameters), ...);
    return *this;
  }

  // Runs the statement, and returns how many rows it changed.
  int64_t Run() { return statement_.exec(); }

  // Reads the next row's columns into `columns`, in order. Returns false if no row is left.
  template <typename... Columns>
  bool Next(Columns&... columns) {
    if (!statement_.executeStep()) return false;
    [[maybe_unused]] int index = 0;
    (Read(statement_.getColumn(index++), columns), ...);
    return true;
  }

 private:
  template <typename T>
  void BindOne(int index, const T& value) {
    if constexpr (std::is_enum_v<T>) {
      statement_.bind(index, kWords<T>.at(static_cast<size_t>(value)));
    } else if constexpr (std::is_same_v<T, Blob>) {
      statement_.bind(index, value.bytes.data(), static_cast<int>(value.bytes.size()));
    } else {
      statement_.bind(index, value);
    }
  }

  template <typename T>
  void BindOne(int index, const std::optional<T>& value) {
    value ? BindOne(index, *value) : statement_.bind(index);
  }

  template <typename T>
  static void Read(const SQLite::Column& column, T& value) {
    if constexpr (std::is_enum_v<T>) {
      const auto word = std::ranges::find(kWords<T>, column.getString());
      if (word == kWords<T>.end()) {
        Fail(ErrorKind::kInternal, "the database holds an unknown word: {}", column.getString());
      }
      value = static_cast<T>(word - kWords<T>.begin());
    } else if constexpr (std::is_integral_v<T>) {
      value = static_cast<T>(column.getInt64());
    } else if constexpr (std::is_floating_point_v<T>) {
      value = column.getDouble();
    } else {
      value = column.getString();
    }
  }

  template <typename T>
  static void Read(const SQLite::Column& column, std::optional<T>& value) {
    column.isNull() ? value.reset() : Read(column, value.emplace());
  }

  SQLite::Statement& statement_;
};

// The connection to the database. Opening it locks out other coordinators and migrates the schema.
class Database {
 public:
  explicit Database(const std::filesystem::path& file);

  Query Prepare(const std::string& sql) { return Query(Compiled(sql)); }

  template <typename... Parameters>
  Query Select(const std::string& sql, const Parameters&... parameters) {
    return Query(Compiled(sql), parameters...);
  }

  // Returns the first column of the first row, or nothing if the query gives no row.
  template <typename T, typename... Parameters>
  std::optional<T> Value(const std::string& sql, const Parameters&... parameters) {
    std::optional<T> value;
    Select(sql, parameters...).Next(value);
    return value;
  }

  // Returns the first column of every row, in a vector or a set.
  template <typename Container, typename... Parameters>
  Container Column(const std::string& sql, const Parameters&... parameters) {
    Query rows = Select(sql, parameters...);
    Container all;
    for (typename Container::value_type value{}; rows.Next(value);) all.insert(all.end(), value);
    return all;
  }

  // Runs one statement, and returns how many rows it changed.
  template <typename... Parameters>
  int64_t Run(const std::string& sql, const Parameters&... parameters) {
    return Select(sql, parameters...).Run();
  }

  int64_t last_id() const { return connection_.getLastInsertRowid(); }

  // Runs `changes` in one transaction. Throws kUnavailable if the disk is full, failing or locked.
  void Transact(const std::function<void()>& changes);

  // Checkpoints the write-ahead log, so that the space of deleted rows is freed. If a backup or a
  // disk error prevents that, a later checkpoint frees it. Do not call this inside Transact().
  void EmptyLog();

 private:
  SQLite::Statement& Compiled(const std::string& sql);
  void Migrate(const std::filesystem::path& file);
  void EnableShrinking();

  FileLock lock_;
  SQLite::Database connection_;
  std::unordered_map<std::string, SQLite::Statement> statements_;  // The key is the SQL text.
};

}  // namespace kvlab
