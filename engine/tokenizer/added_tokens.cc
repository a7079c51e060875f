#include "engine/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "engine/tokenizer/unicode_ranges.h"

namespace kvlab {
namespace {

// One of no bytes stands for the text's edge.
struct Character {
  utf8proc_int32_t code = -1;
  size_t bytes = 0;
};

Character After(std::string_view text, size_t at) {
  Character next;
  if (at == text.size()) return next;
  const auto* first = reinterpret_cast<const utf8proc_uint8_t*>(&text[at]);
  next.bytes = utf8proc_iterate(first, static_cast<int64_t>(text.size() - at), &next.code);
  return next;
}

Character Before(std::string_view text, size_t at) {
  if (at == 0) return {};
  do --at;
  while (at > 0 && (text[at] & 0xc0) == 0x80);
  return After(text, at);
}

bool In(std::span<const CodeRange> ranges, const Character& x) {
  const auto code = static_cast<char32_t>(x.code);
  return std::ranges::any_of(
      ranges, [&](const CodeRange& range) { return range.first <= code && code <= range.last; });
}

// Unicode's \w: what is alphabetic, marks, decimal digits, connectors and the two joiners.
bool IsOfWord(const Character& x) {
  if (x.bytes == 0) return false;
  constexpr CodeRange kOthers[] = {{0x200c, 0x200d},
                                   {0x24b6, 0x24e9},
                                   {0x1f130, 0x1f149},
                                   {0x1f150, 0x1f169},
                                   {0x1f170, 0x1f189}};
  const std::string_view category = utf8proc_category_string(x.code);
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
         category == "Pc" || In(kOthers, x) || In(NewUpperCase(), x) || In(NewLowerCase(), x) ||
         In(NewCaseless(), x) || In(NewMarks(), x);
}

}  // namespace

void AddedTokens::Add(const std::string& content, const AddedToken& token) {
  tokens_.emplace(content, token);
  lengths_[static_cast<unsigned char>(content[0])].insert(content.size());
}

// As in the library, the search goes on from the end of a match itself, even one that is passed
// over, and not from the end of the white space that it takes in.
void AddedTokens::Split(std::string_view text, int64_t offset, Tokens& out,
                        const Encode& encode) const {
  size_t done = 0;
  size_t spaces_end = 0;  // Of the latest run that rstrip has walked.
  for (size_t at = 0; at < text.size();) {
    const Entry* match = Match(text.substr(at));
    if (match == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = match->second;
    size_t begin = at;
    at += match->first.size();
    if (token.single_word && (IsOfWord(Before(text, begin)) || IsOfWord(After(text, at)))) continue;
    while (token.lstrip && begin > done && In(WhiteSpace(), Before(text, begin))) {
      begin -= Before(text, begin).bytes;
    }
    if (token.rstrip) {
      spaces_end = std::max(spaces_end, at);
      while (In(WhiteSpace(), After(text, spaces_end))) spaces_end += After(text, spaces_end).bytes;
    }
    const size_t end = token.rstrip ? spaces_end : at;
    if (token.lstrip && done >= end) continue;  // Nothing of it is left.
    if (begin > done) encode(text.substr(done, begin - done), offset + static_cast<int64_t>(done));
    out.Append(token.id, offset + static_cast<int64_t>(begin));
    done = end;
  }
  if (done < text.size()) encode(text.substr(done), offset + static_cast<int64_t>(done));
}

const AddedTokens::Entry* AddedTokens::Match(std::string_view text) const {
  for (const size_t length : lengths_[static_cast<unsigned char>(text[0])]) {
    const auto entry = tokens_.find(text.substr(0, length));
    if (entry != tokens_.end()) return &*entry;
  }
  return nullptr;
}

}  // namespace kvlab
