#include "common/results/table.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>

#include "common/base/spelling.h"
#include "common/results/table_json.h"

namespace kvlab {
namespace {

using Texts = std::vector<std::string>;

std::string Spell(const Cell& cell, int digits) {
  if (const auto* text = std::get_if<std::string>(&cell)) return Printable(*text);
  if (const auto* rounded = std::get_if<Rounded>(&cell)) return rounded->text;
  if (const auto* integer = std::get_if<int64_t>(&cell)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&cell)) return fmt::format("{:.{}g}", *real, digits);
  return "";
}

std::string DelimitedField(const Cell& cell, char separator) {
  std::string text = Spell(cell, 10);
  if (!std::holds_alternative<std::string>(cell)) return text;
  // A spreadsheet runs text that starts with =, +, - or @ as a formula. An apostrophe stops that.
  const size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos && text.find_first_of("=+-@") == first) text.insert(0, "'");
  if (text.find_first_of(std::string{separator, '"', ';'}) == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::string Delimited(const TextTable& table, char separator) {
  std::string out;
  const auto write = [&](const Row& row) {
    for (size_t i = 0; i < row.size(); ++i) {
      out += DelimitedField(row[i], separator);
      out += i + 1 < row.size() ? separator : '\n';
    }
  };
  write(Row(table.header.begin(), table.header.end()));
  for (const Row& row : table.rows) write(row);
  return out;
}

size_t ScreenWidth(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    const int64_t length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                            std::ssize(text), &point);
    width += length > 0 ? utf8proc_charwidth(point) : 1;
    text.remove_prefix(std::max<int64_t>(length, 1));
  }
  return width;
}

struct Column {
  size_t width = 4;
  bool numeric = true;
};

std::string AlignedLine(Texts cells, const std::vector<Column>& columns, bool markdown) {
  for (size_t i = 0; i < cells.size(); ++i) {
    cells[i].insert(columns[i].numeric ? 0 : cells[i].size(),
                    columns[i].width - ScreenWidth(cells[i]), ' ');
  }
  if (markdown) return fmt::format("| {} |\n", fmt::join(cells, " | "));
  const std::string line = fmt::format("{}", fmt::join(cells, "  "));
  return line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
}

std::string Aligned(const TextTable& table, bool markdown) {
  std::vector<Column> columns(table.header.size());
  std::vector<Texts> lines;
  const auto add = [&](const Row& row) {
    Texts& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) {
      const bool is_text = std::holds_alternative<std::string>(row[i]);
      const std::string text = CellText(row[i]);
      line.push_back(markdown && is_text ? EscapeMarkdown(text) : text);
      columns[i].width = std::max(columns[i].width, ScreenWidth(line.back()));
      if (is_text && lines.size() > 1) columns[i].numeric = false;
    }
  };
  add(Row(table.header.begin(), table.header.end()));
  for (const Row& row : table.rows) add(row);

  Texts rule;
  for (const Column& column : columns) {
    rule.emplace_back(column.width, '-');
    if (markdown && column.numeric) rule.back().back() = ':';
  }
  lines.insert(lines.begin() + 1, rule);
  std::string out;
  for (const Texts& line : lines) out += AlignedLine(line, columns, markdown);
  return out;
}

Json CellJson(const Cell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell)) return *text;
  if (const auto* rounded = std::get_if<Rounded>(&cell)) return rounded->text;
  if (const auto* integer = std::get_if<int64_t>(&cell)) return *integer;
  if (const auto* real = std::get_if<double>(&cell)) return *real;
  return {};
}

}  // namespace

Json RowsJson(const TextTable& table) {
  Json list = Json::array();
  for (const Row& row : table.rows) {
    Json& object = list.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) object[table.header[i]] = CellJson(row[i]);
  }
  return list;
}

std::string CellText(const Cell& cell) { return Spell(cell, 5); }

std::string EscapeMarkdown(std::string_view text) {
  const auto is_word = [&](size_t i) {
    return i < text.size() && std::isalnum(static_cast<unsigned char>(text[i])) != 0;
  };
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool markup = std::string_view("\\`*[]<>|&~$#").find(text[i]) != std::string_view::npos;
    if (markup || (text[i] == '_' && !(is_word(i - 1) && is_word(i + 1)))) escaped += '\\';
    escaped += text[i];
  }
  return escaped;
}

std::string Render(const TextTable& table, Format format) {
  if (format == Format::kJson) return Dump(RowsJson(table));
  if (format == Format::kTsv) return Delimited(table, '\t');
  if (format == Format::kCsv) return Delimited(table, ',');
  return Aligned(table, format == Format::kMarkdown);
}

}  // namespace kvlab
