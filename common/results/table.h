#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kvlab {

enum class Format { kTable, kTsv, kCsv, kJson, kMarkdown };

// A figure that is already rounded for people.
struct Rounded {
  std::string text;
};

// Empty, text, or a number. Text is escaped in every format so that it stays text.
using Cell = std::variant<std::monostate, std::string, int64_t, double, Rounded>;
using Row = std::vector<Cell>;

struct TextTable {
  std::vector<std::string> header;
  std::vector<Row> rows;  // Each as long as the header.
};

// The table, ending in a line feed. In JSON it is a list with one object for each row.
std::string Render(const TextTable& table, Format format);

// Returns the cell's text as a table for people shows it, before any escaping.
std::string CellText(const Cell& cell);

std::string EscapeMarkdown(std::string_view text);

template <typename T>
Cell Maybe(const std::optional<T>& value) {
  return value ? Cell(*value) : Cell();
}

inline Cell Flag(bool value) { return int64_t{value ? 1 : 0}; }

}  // namespace kvlab
