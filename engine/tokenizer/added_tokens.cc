#include "engine/tokenizer/added_tokens.h"

#include <algorithm>

#include "engine/tokenizer/unicode.h"

namespace kvlab {
namespace {

bool IsSpace(std::string_view text) { return InRanges(kWhiteSpace, FirstCodePoint(text)); }

// Whether `text` starts with a letter, mark, digit, connector or joiner (Unicode's \w).
bool IsOfWord(std::string_view text) {
  const int32_t code = FirstCodePoint(text);
  if (code < 0) return false;
  constexpr CodeRange kOthers[] = {{0x200c, 0x200d},
                                   {0x24b6, 0x24e9},
                                   {0x1f130, 0x1f149},
                                   {0x1f150, 0x1f169},
                                   {0x1f170, 0x1f189}};
  const std::string_view category = utf8proc_category_string(code);
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
         category == "Pc" || InRanges(kOthers, code) || InRanges(kNewUpperCase, code) ||
         InRanges(kNewLowerCase, code) || InRanges(kNewCaseless, code) || InRanges(kNewMarks, code);
}

}  // namespace

void AddedTokens::Add(const std::string& content, const AddedToken& token) {
  tokens_.emplace(content, token);
  lengths_[static_cast<unsigned char>(content[0])].insert(content.size());
}

// As in Hugging Face's `tokenizers`, the search resumes right after the matched text. That is so
// even if `single_word` rejects the match, or if `rstrip` absorbs white space after it.
void AddedTokens::Split(std::string_view text, int64_t offset, Tokens& out,
                        const Encode& encode) const {
  size_t done = 0;
  size_t spaces_end = 0;  // Where the last run of white space that rstrip absorbed ends.
  for (size_t at = 0; at < text.size();) {
    const Entry* match = Match(text.substr(at));
    if (match == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = match->second;
    size_t begin = at;
    at += match->first.size();
    const auto before = [&] { return LastCharacter(text.substr(0, begin)); };
    if (token.single_word && (IsOfWord(before()) || IsOfWord(text.substr(at)))) continue;
    while (token.lstrip && begin > done && IsSpace(before())) begin -= before().size();
    if (token.rstrip) {
      spaces_end = std::max(spaces_end, at);
      while (IsSpace(text.substr(spaces_end)))
        spaces_end += FirstCharacter(text.substr(spaces_end)).size();
    }
    const size_t end = token.rstrip ? spaces_end : at;
    if (token.lstrip && done >= end) continue;  // This match is white space already absorbed.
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
