#pragma once

#include <string>
#include <string_view>

// The white space between a prompt and its answer. All texts are UTF-8.
namespace kvlab {

// Whether `after` would directly touch `before`: neither is empty, no white space lies where they
// meet, and `before` ends in a writing system that puts spaces between words.
bool Touch(std::string_view before, std::string_view after);

// Gives a space to an answer whose first word would run into the prompt, or takes from the prompt
// the spaces that would double the answer's own. Returns whether it changed either.
bool MendSpacing(std::string& prompt, std::string& answer);

}  // namespace kvlab
