#pragma once

#include <string>
#include <string_view>
#include <vector>

// A file of samples, in the JSON of docs/reference/samples.md.
namespace kvlab {

struct TextPart {
  std::string text;
  bool scored = false;
  bool question = false;  // The context ends at the first question, or else at the first answer.
  bool respaced = false;  // The file had no space before this answer, or more than one.
};

// Each record's parts, up to its last answer. Refuses a bad one by `label` and its line.
std::vector<std::vector<TextPart>> ParseSampleFile(std::string_view text, const std::string& label);

// The records of a text that ParseSampleFile() accepts, each on a line of its own.
std::string OneSamplePerLine(std::string_view text);

}  // namespace kvlab
