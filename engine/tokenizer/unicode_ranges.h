#pragma once

#include <span>

// The `tokenizers` library draws on three editions of Unicode, and none is that of PCRE2 or
// utf8proc. These sorted tables bridge them. tests/checkpoint/compare_tokenizer.py checks them
// against the library at every code point.
namespace kvlab {

struct CodeRange {
  char32_t first;
  char32_t last;
};

// What its regular expressions count as \s.
std::span<const CodeRange> WhiteSpace();

// What they count as letters, marks and numbers beyond Unicode 14, which PCRE2 10.42 knows.
std::span<const CodeRange> NewUpperCase();
std::span<const CodeRange> NewLowerCase();
std::span<const CodeRange> NewCaseless();
std::span<const CodeRange> NewMarks();
std::span<const CodeRange> NewNumbers();

// What its Digits step counts as numbers beyond Unicode 14.
std::span<const CodeRange> NewDigits();

// Whether a character is too recent for its NFC, which then neither moves nor combines it.
bool IsNewerThanNfc(char32_t code);

}  // namespace kvlab
