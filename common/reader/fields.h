#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/reader/keywords.h"
#include "common/reader/sweep.h"
#include "common/reader/toml_tree.h"

namespace kvlab {

// Records the line of each key in an experiment file, for error messages.
struct KeyLines {
  std::string file;
  std::map<std::string, int, std::less<>> lines;  // Maps a path like "arm/3/keys" to its line.

  // Returns "FILE:LINE" for the key at `path`, or for the nearest enclosing table if it is absent.
  std::string Locate(std::string_view path) const;
};

// Reads the keys of one TOML table. Its errors name the file and the line, and it records each
// key's line in a KeyLines. The table and the KeyLines must outlive it.
class Fields {
 public:
  // Refuses a value that is not a table, or that has a key outside `known`.
  Fields(const TomlValue& table, std::string path, Words known, KeyLines& lines);

  // A list of values for a key makes one arm for each value. After this call, such a key reads as
  // the one value that `sweep` currently selects.
  void SweepWith(Sweep& sweep) { sweep_ = &sweep; }

  // Adds those keys of `table` that are not yet set.
  void Inherit(const TomlValue& table);
  // Forgets `key` if `cause`, another key, comes from a nearer table than `key` does. This table is
  // the nearest, followed by the inherited tables in the order of the Inherit() calls.
  void DropIfOlder(std::string_view key, std::string_view cause);
  void DropIfInherited(std::string_view key);

  const TomlValue* Find(std::string_view key) const;
  const TomlValue& Get(std::string_view key) const;
  bool Has(std::string_view key) const { return entries_.contains(key); }
  bool empty() const { return entries_.empty(); }
  bool IsText(std::string_view key) const;
  std::string PathOf(std::string_view key) const;

  // Each of these returns the value of a required key, and refuses a missing one.
  Fields Table(std::string_view key, Words known) const;
  template <typename T>
  T Value(std::string_view key) const {
    return As<T>(Get(key));
  }
  std::string Text(std::string_view key) const { return Value<std::string>(key); }
  int64_t Integer(std::string_view key) const { return Value<int64_t>(key); }
  double Number(std::string_view key) const { return Value<double>(key); }
  // Returns the index in `words` of the key's value, ignoring case. `also` is added to any error.
  size_t Choice(std::string_view key, const Words& words, std::string_view also = "") const;

  // Each of these reads an optional key into `value`, which is left as it is if the key is missing.
  template <typename T>
  void Read(std::string_view key, T& value) const {
    if (Has(key)) value = Value<T>(key);
  }
  template <typename Enum>
  void ReadKeyword(std::string_view key, Enum& value) const {
    if (Has(key)) value = static_cast<Enum>(Choice(key, Keywords(value)));
  }

  // These read a list. A single value counts as a list of one, and a missing key as an empty list.
  std::vector<Fields> Tables(std::string_view key, const Words& known) const;
  template <typename T>
  std::vector<T> List(std::string_view key) const {
    std::vector<T> list;
    for (const TomlValue* item : ItemsOf(Find(key))) list.push_back(As<T>(*item));
    return list;
  }

  // Fails with "KEY has no meaning WHERE" if any of `keys` is set.
  void Forbid(const Words& keys, std::string_view where) const;
  [[noreturn]] void Blame(const std::string& message) const { Blame(*table_, message); }
  [[noreturn]] void Blame(const TomlValue& value, const std::string& message) const;
  [[noreturn]] void Expected(const TomlValue& value, std::string_view what) const;

 private:
  struct Entry {
    const TomlValue* value;
    // 0 for the table's own keys, 1 for those inherited from its parent, and so on.
    int generation;
  };

  template <typename T>
  T As(const TomlValue& value) const {
    using Type = TomlValue::Type;
    if constexpr (std::is_same_v<T, std::string>) {
      if (value.type != Type::kText) Expected(value, "text in quotes");
      return value.text;
    } else if constexpr (std::is_same_v<T, bool>) {
      if (value.type != Type::kBoolean) Expected(value, "true or false");
      return value.text == "true";
    } else if constexpr (std::is_integral_v<T>) {
      if (value.type != Type::kInteger) Expected(value, "a whole number, with no point or quotes");
      if (!std::in_range<T>(value.integer)) Expected(value, "a far smaller number");
      return static_cast<T>(value.integer);
    } else {
      if (!value.is_number()) Expected(value, "a number, with no quotes");
      return value.number;
    }
  }

  const TomlValue* table_;
  std::string path_;
  Words known_;
  KeyLines* lines_;
  Sweep* sweep_ = nullptr;
  std::map<std::string, Entry, std::less<>> entries_;
  int generations_ = 0;
};

}  // namespace kvlab
