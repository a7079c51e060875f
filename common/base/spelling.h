#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

std::string LowerAscii(std::string_view text);

// Writes each control character as \xNN, so that the text is one harmless line on a terminal.
std::string Printable(std::string_view text);

// Returns Printable(text) in double quotes, cut short if it is long.
std::string Quoted(std::string_view text);

// Returns the end of an error message about an unknown `word`, such as "allowed: a, b". If `word`
// looks like a misspelling of an allowed word, the text starts with a "did you mean" hint.
std::string Alternatives(std::string_view word, const std::vector<std::string>& allowed);

// Lists names, and shortens a long list: "a, b, c, d, e, f and 54 more".
std::string FewNames(const std::vector<std::string>& names);

std::string_view WithoutByteOrderMark(std::string_view text);

template <typename Items>
std::vector<std::string> NamesOf(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

}  // namespace kvlab
