#include "common/job/answer_spacing.h"

#include <utf8proc.h>

namespace kvlab {
namespace {

utf8proc_int32_t FirstCodePoint(std::string_view text) {
  utf8proc_int32_t code = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  return code;
}

utf8proc_int32_t LastCodePoint(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return FirstCodePoint(text.substr(start));
}

// Returns the first letter of a character's Unicode category, such as L (letter) or Z (space).
char MajorCategory(utf8proc_int32_t code) { return utf8proc_category_string(code)[0]; }

// Whether the character's writing system puts spaces between words. Thai, Chinese, Japanese and
// their neighbours do not, but Korean does.
bool TakesSpaces(utf8proc_int32_t code) {
  const bool unspaced = (code >= 0x0E00 && code < 0x10A0) || (code >= 0x1780 && code < 0x1800) ||
                        (code >= 0x2E80 && code < 0xAC00) || code >= 0xF900;
  return !unspaced;
}

bool IsBlankCode(utf8proc_int32_t code) { return code <= ' ' || MajorCategory(code) == 'Z'; }

bool IsWordCode(utf8proc_int32_t code) {
  return TakesSpaces(code) &&
         std::string_view("LMN").find(MajorCategory(code)) != std::string::npos;
}

bool StartsWithWord(std::string_view text) {
  const bool amount = text.find_first_of("-$") == 0 && text.find_first_of("0123456789") == 1;
  return amount || IsWordCode(FirstCodePoint(text));
}

// Whether a space is missing between the prompt and the answer. None is needed after an opening
// bracket, a quote, an operator or a template's tag.
bool LacksSpace(std::string_view prompt, std::string_view answer) {
  if (!Touch(prompt, answer)) return false;
  if (prompt.ends_with(':') || prompt.ends_with('?')) return TakesSpaces(FirstCodePoint(answer));
  const bool closed = std::string_view(".,;!)]").find(prompt.back()) != std::string::npos;
  return (closed || IsWordCode(LastCodePoint(prompt))) && StartsWithWord(answer);
}

}  // namespace

bool Touch(std::string_view before, std::string_view after) {
  if (before.empty() || after.empty()) return false;
  const utf8proc_int32_t last = LastCodePoint(before);
  return TakesSpaces(last) && !IsBlankCode(last) && !IsBlankCode(FirstCodePoint(after));
}

bool MendSpacing(std::string& prompt, std::string& answer) {
  if (LacksSpace(prompt, answer)) {
    answer.insert(0, " ");
    return true;
  }
  if (!prompt.ends_with(' ') || !answer.starts_with(' ')) return false;
  // Spaces at the start of a line are indentation, so they are kept.
  const size_t last = prompt.find_last_not_of(' ');
  if (last == std::string::npos || prompt[last] == '\n') return false;
  prompt.resize(last + 1);
  return true;
}

}  // namespace kvlab
