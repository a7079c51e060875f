#pragma once

#include <string>
#include <string_view>
#include <vector>

// Users' words in messages.
namespace kvlab {

std::string LowerAscii(std::string_view text);

// `text` with each control character written as \xNN, so that it is one inert line on a terminal.
std::string Printable(std::string_view text);

// Printable(text) in double quotes, cut short if it is long.
std::string Quoted(std::string_view text);

// What to say after refusing `word`: `allowed: a, b`, led by the nearest of them if `word` looks
// like a slip of it.
std::string Alternatives(std::string_view word, const std::vector<std::string>& allowed);

// "a, b, c, d, e, f and 54 more"
std::string FewNames(const std::vector<std::string>& names);

// `text` without a leading UTF-8 byte-order mark.
std::string_view WithoutByteOrderMark(std::string_view text);

// The `name` of each item.
template <typename Items>
std::vector<std::string> NamesOf(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

}  // namespace kvlab
