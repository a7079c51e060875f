#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

struct TomlValue {
  enum class Type { kTable, kList, kText, kInteger, kReal, kBoolean, kDate };

  Type type = Type::kTable;
  int line = 0;
  std::string key;   // Empty at the root. An item of a list has the list's key.
  std::string text;  // A string's contents. For other types, the value as errors show it.
  int64_t integer = 0;
  double number = 0;                // It is set for integers as well as reals.
  std::vector<TomlValue> children;  // In the file's order.
  // It is normally 0. If the flag --extend adds a file to a stored experiment, that experiment's
  // own files are numbered from 1, and this says which of them holds the value.
  int earlier_file = 0;

  bool is_number() const { return type == Type::kInteger || type == Type::kReal; }
  const TomlValue* Child(std::string_view name) const;  // Returns null if there is no such key.
  std::string Shown() const;                            // The value as an error quotes it.
};

// Whether two values are equal, ignoring line numbers and the order of keys. If `more_in_sweeps` is
// true, a list of alternative settings in `a` may also have items that `b` lacks.
bool SameValue(const TomlValue& a, const TomlValue& b, bool more_in_sweeps = false);

// Returns a list's items. A single value counts as a list of one, and null as an empty list.
std::vector<const TomlValue*> ItemsOf(const TomlValue* value);

// Returns where the value is written, for error messages. That is "FILE:LINE", or a longer phrase
// if the value comes from a file of the experiment that --extend extends.
std::string PlaceOf(const TomlValue& value, std::string_view file);

// Parses an experiment file, which `label` names in errors. Keys are put in lower case, except for
// quantizers' names and the keys inside `options`. Tables that then have the same name are merged.
TomlValue ParseToml(std::string_view text, std::string_view label);

}  // namespace kvlab
