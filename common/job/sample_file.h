#pragma once

#include <string>
#include <string_view>
#include <vector>

// A file of samples, in the JSON lines of docs/answers.md.
namespace kvlab {

struct TextPart {
  std::string text;
  bool scored = false;
};

// Each record's parts, up to its last answer. Refuses a bad line by `label` and its number.
std::vector<std::vector<TextPart>> ParseSampleFile(std::string_view text, const std::string& label);

// The lines that are not blank, each with one line feed.
std::string WithoutBlankLines(std::string_view text);

}  // namespace kvlab
