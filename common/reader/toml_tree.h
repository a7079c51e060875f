#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

// A TOML value that knows its key and its line.
struct TomlValue {
  enum class Type { kTable, kList, kText, kInteger, kReal, kOther };

  Type type = Type::kTable;
  int line = 0;
  std::string key;   // Empty at the root. An item of a list has the list's.
  std::string text;  // A kText's contents; any other value as a message should show it.
  int64_t integer = 0;
  double number = 0;                // Of a kInteger too.
  std::vector<TomlValue> children;  // In the file's order.
  int earlier_file = 0;  // Counted from 1, in the files of an experiment that is being extended.
};

// Whether they say the same, wherever they stand.
bool SameValue(const TomlValue& a, const TomlValue& b);

// A list's items. A single value counts as a list of one, and null as an empty list.
std::vector<const TomlValue*> ItemsOf(const TomlValue* value);

// "FILE:LINE", for errors.
std::string PlaceOf(const TomlValue& value, std::string_view file);

// Parses an experiment file. Keys are put in lower case, all but the names under [quantizer] and
// all in `options`, and tables that then have one name are one table. `label` names the file in
// errors.
TomlValue ParseToml(std::string_view text, std::string_view label);

}  // namespace kvlab
