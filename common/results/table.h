#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kvlab {

enum class Format { kTable, kTsv, kCsv, kJson, kMarkdown };

struct Rounded {
  std::string text;
};

// A cell is empty, text or a number. Text is escaped so that it is not read as markup or a formula.
using Cell = std::variant<std::monostate, std::string, int64_t, double, Rounded>;
using Row = std::vector<Cell>;

struct TextTable {
  std::vector<std::string> header;
  std::vector<Row> rows;  // Each row has as many cells as the header.
};

// Returns the table as text that ends in a line feed. JSON is a list with one object per row.
std::string Render(const TextTable& table, Format format);

// Returns the cell's text for display, with a real number rounded to five significant digits.
std::string CellText(const Cell& cell);

std::string EscapeMarkdown(std::string_view text);

template <typename T>
Cell Maybe(const std::optional<T>& value) {
  return value ? Cell(*value) : Cell();
}

inline Cell Flag(bool value) { return int64_t{value ? 1 : 0}; }

}  // namespace kvlab
