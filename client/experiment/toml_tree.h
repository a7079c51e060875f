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
};

// Parses an experiment file. Keys are put in lower case, all but the names under [quantizer], and
// tables that then have one name are one table. `label` names the file in errors.
TomlValue ParseToml(std::string_view text, std::string_view label);

}  // namespace kvlab
