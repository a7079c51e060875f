#pragma once

#include <string>
#include <string_view>

namespace kvlab {

// Whether joining two UTF-8 texts leaves no white space between them. It is false if either is
// empty, or if `before` ends in a language that has no spaces between words, such as Chinese.
bool Touch(std::string_view before, std::string_view after);

// Adds a leading space to `answer` if its first word would otherwise run into `prompt`. If both
// have a space where they meet, this removes the prompt's trailing spaces, unless they are a line's
// indentation. Returns whether it changed either text.
bool MendSpacing(std::string& prompt, std::string& answer);

}  // namespace kvlab
