#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

// A TOML value that knows its key and its line.
struct TomlValue {
  enum class Type { kTable, kList, kText, kInteger, kReal, kBoolean, kDate };

  Type type = Type::kTable;
  int line = 0;
  std::string key;   // Empty at the root. An item of a list has the list's key.
  std::string text;  // The contents of a kText. For other types, how an error shows the value.
  int64_t integer = 0;
  double number = 0;                // Set for a kInteger too.
  std::vector<TomlValue> children;  // In the file's order.
  // 0 in the file that is being read. The files of an experiment that it extends count from 1.
  int earlier_file = 0;

  bool is_number() const { return type == Type::kInteger || type == Type::kReal; }
  const TomlValue* Child(std::string_view name) const;  // Returns null if there is no such key.
  std::string Shown() const;                            // The value as an error quotes it.
};

// Whether the values are equal, whatever their lines and the order of their keys. With
// `more_in_sweeps`, a sweep in `a` may also have values that `b` lacks.
bool SameValue(const TomlValue& a, const TomlValue& b, bool more_in_sweeps = false);

// A list's items. A single value counts as a list of one, and null as an empty list.
std::vector<const TomlValue*> ItemsOf(const TomlValue* value);

// Returns where the value is written, as "FILE:LINE", for error messages.
std::string PlaceOf(const TomlValue& value, std::string_view file);

// Parses an experiment file, which `label` names in errors. Keys are put in lower case, except for
// quantizers' names and the keys inside `options`. Tables that then have the same name are merged.
TomlValue ParseToml(std::string_view text, std::string_view label);

}  // namespace kvlab
