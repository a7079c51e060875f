#include "common/base/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "common/base/excerpt.h"

namespace kvlab {
namespace {

constexpr size_t kLongestQuote = 120;
constexpr size_t kMostListed = 24;

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

unsigned ByteAt(std::string_view text, size_t i) {
  return i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
}

}  // namespace

std::string LowerAscii(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

std::string Printable(std::string_view text) {
  std::string printable;
  for (size_t i = 0; i < text.size(); ++i) {
    // The control characters U+0080 to U+009F are 0xC2 0x80 to 0xC2 0x9F in UTF-8.
    const bool c1 = ByteAt(text, i) == 0xC2 && (ByteAt(text, i + 1) & 0xE0) == 0x80;
    if (c1) ++i;
    const unsigned byte = ByteAt(text, i);
    if (c1 || byte < 0x20 || byte == 0x7F) {
      printable += fmt::format("\\x{:02x}", byte);
    } else {
      printable += text[i];
    }
  }
  return printable;
}

std::string Quoted(std::string_view text) {
  size_t end = std::min(text.size(), kLongestQuote);
  while (end > 0 && ContinuesCharacter(text, end)) --end;
  return fmt::format("\"{}{}\"", Printable(text.substr(0, end)), end < text.size() ? "..." : "");
}

std::string Alternatives(std::string_view word, const std::vector<std::string>& allowed) {
  if (allowed.empty()) return "none is defined";
  const std::string lower = LowerAscii(word.substr(0, kLongestQuote));
  std::string hint;
  size_t best = std::max<size_t>(2, lower.size() / 3) + 1;
  for (const std::string& candidate : allowed) {
    const size_t distance = EditDistance(lower, LowerAscii(candidate));
    if (distance >= best || distance >= lower.size()) continue;
    best = distance;
    hint = fmt::format("did you mean {}? ", Quoted(candidate));
  }
  const auto end = allowed.begin() + std::min(allowed.size(), kMostListed);
  return Printable(fmt::format("{}allowed: {}{}", hint, fmt::join(allowed.begin(), end, ", "),
                               end == allowed.end() ? "" : ", ..."));
}

std::string FewNames(const std::vector<std::string>& names) {
  constexpr int64_t kMost = 6;
  if (std::ssize(names) <= kMost + 1) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(names.begin(), names.begin() + kMost, ", "),
                     std::ssize(names) - kMost);
}

std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

}  // namespace kvlab
