#include "common/job/json_records.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/json_fields.h"

namespace kvlab {
namespace {

// Removes the first lexeme from `rest` and returns it. A lexeme is a quoted string, a bare word or
// number, or one character of punctuation or white space. `rest` must not be empty.
std::string_view TakeLexeme(std::string_view& rest) {
  size_t size = 1;
  if (rest.front() == '"') {
    while (size < rest.size() && rest[size] != '"') size += rest[size] == '\\' ? 2 : 1;
    ++size;
  } else {
    size = std::max(size, rest.find_first_of("{}[],:\" \t\r\n"));
  }
  const std::string_view lexeme = rest.substr(0, size);
  rest.remove_prefix(lexeme.size());
  return lexeme;
}

// Removes and returns the JSON object at the start of `rest`, or all of `rest` if it is unclosed.
std::string TakeObject(std::string_view& rest, int64_t& line) {
  std::string json;
  int64_t depth = 0;
  do {
    const std::string_view lexeme = TakeLexeme(rest);
    if (lexeme == "{") ++depth;
    if (lexeme == "}") --depth;
    if (lexeme == "\n") ++line;
    json += lexeme == "\n" ? " " : lexeme == "NaN" ? "null" : lexeme;
  } while (depth > 0 && !rest.empty());
  return json;
}

}  // namespace

void ForEachJsonRecord(std::string_view text, const std::string& label,
                       const std::function<void(const JsonRecord&)>& visit) {
  RefuseLfsPointer(text, label);
  int64_t line = 1;
  int64_t items = 0;
  bool in_array = false;
  while (!text.empty()) {
    if (text.front() == '{') {
      std::string place = fmt::format("{}, line {}", label, line);
      if (in_array) place += fmt::format(", item {}", ++items);
      visit({TakeObject(text, line), std::move(place)});
      continue;
    }
    const std::string_view lexeme = TakeLexeme(text);
    if (lexeme == "\n") {
      ++line;
    } else if (lexeme == (in_array ? "]" : "[")) {
      in_array = !in_array;
      items = 0;
    } else if (lexeme.find_first_not_of(", \t\r") != std::string_view::npos) {
      Refuse("{}, line {}: expected a JSON object, not {}", label, line, Quoted(lexeme));
    }
  }
  if (in_array) Refuse("{} is cut off: its array has no closing bracket", label);
}

std::string WithNumbersAsText(std::string_view json) {
  std::string spelt;
  while (!json.empty()) {
    const std::string_view lexeme = TakeLexeme(json);
    const std::string_view quote = lexeme.find_first_of("-0123456789") == 0 ? "\"" : "";
    spelt.append(quote).append(lexeme).append(quote);
  }
  return spelt;
}

}  // namespace kvlab
