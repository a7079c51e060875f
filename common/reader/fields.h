#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/reader/keywords.h"
#include "common/reader/sweep.h"
#include "common/reader/toml_tree.h"

namespace kvlab {

// Where in its file each key of an experiment came from.
struct KeyLines {
  std::string file;
  std::map<std::string, int, std::less<>> lines;  // By ExperimentFault::path().

  // "FILE:LINE" of the key, or of the nearest table around it that the file has.
  std::string Locate(std::string_view path) const;
};

// Reads the keys of one table, refusing with the file and the line. It holds on to the tree and to
// the KeyLines, in which it notes each of its keys.
class Fields {
 public:
  // Refuses a `table` that is none, or that has a key outside `known`.
  Fields(const TomlValue& table, std::string path, Words known, KeyLines& lines);

  // From now on a list in place of a value stands for its present item, in tables inside too.
  void SweepWith(Sweep& sweep) { sweep_ = &sweep; }

  // Adds those keys of `table` that are not yet set.
  void Inherit(const TomlValue& table);
  // Forgets `key` if it was inherited from further away than `cause`, which leaves it idle.
  void DropIfOlder(std::string_view key, std::string_view cause);
  // Forgets `key` unless it is the table's own.
  void DropIfInherited(std::string_view key);

  const TomlValue* Find(std::string_view key) const;
  const TomlValue& Get(std::string_view key) const;
  bool Has(std::string_view key) const { return entries_.contains(key); }
  bool empty() const { return entries_.empty(); }
  bool IsText(std::string_view key) const;
  std::string PathOf(std::string_view key) const;

  // Each of these refuses a missing key.
  Fields Table(std::string_view key, Words known) const;
  std::string Text(std::string_view key) const { return AsText(Get(key)); }
  int64_t Integer(std::string_view key) const { return AsInteger(Get(key)); }
  double Number(std::string_view key) const { return AsNumber(Get(key)); }
  size_t Choice(std::string_view key, const Words& words) const;  // In any case.

  // Each of these leaves `value` as it is if the key is missing.
  void Read(std::string_view key, std::string& value) const;
  void Read(std::string_view key, bool& value) const;
  void Read(std::string_view key, int& value) const;
  void Read(std::string_view key, int64_t& value) const;
  void Read(std::string_view key, double& value) const;
  void Read(std::string_view key, std::optional<double>& value) const;
  template <typename Enum>
  void ReadKeyword(std::string_view key, Enum& value) const {
    if (Has(key)) value = static_cast<Enum>(Choice(key, Keywords(value)));
  }

  // A single value counts as a list of one, and a missing key as an empty list.
  std::vector<const TomlValue*> Items(std::string_view key) const { return ItemsOf(Find(key)); }
  std::vector<Fields> Tables(std::string_view key, const Words& known) const;
  std::vector<std::string> Texts(std::string_view key) const;
  std::vector<int64_t> Integers(std::string_view key) const;
  std::vector<double> Numbers(std::string_view key) const;

  // Refuses the first of `keys` that is set, as having no meaning `where`.
  void Forbid(const Words& keys, std::string_view where) const;
  [[noreturn]] void Blame(const std::string& message) const { Blame(*table_, message); }
  [[noreturn]] void Blame(const TomlValue& value, const std::string& message) const;
  [[noreturn]] void Expected(const TomlValue& value, std::string_view what) const;

 private:
  struct Entry {
    const TomlValue* value;
    int generation;  // 0 for the table's own keys.
  };

  std::string AsText(const TomlValue& value) const;
  int64_t AsInteger(const TomlValue& value) const;
  double AsNumber(const TomlValue& value) const;

  const TomlValue* table_;
  std::string path_;
  Words known_;
  KeyLines* lines_;
  Sweep* sweep_ = nullptr;
  std::map<std::string, Entry, std::less<>> entries_;
  int generations_ = 0;
};

}  // namespace kvlab
