#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace kvlab {

// A piece of a sample's text, which is either prompt or, if `scored`, an answer.
struct TextPart {
  std::string text;
  bool scored = false;
  // Whether this part is a question. A sample's context ends before its first question or, if it
  // has none, before its first answer.
  bool question = false;
  bool respaced = false;  // The space before this answer was missing or doubled, and was fixed.
};

struct SampleRecord {
  // The sample's text, up to the end of its last answer. For a chat, this instead holds the
  // contents of all the messages, without the chat template, so that the chat's length can be
  // estimated.
  std::vector<TextPart> parts;
  // If this is not empty, the sample's text comes from the model's chat template. It is a JSON
  // object with three members: "record" is the file's record, "key" names the record's list of
  // messages, and "roles" has the standard name of each message's role.
  std::string chat;
  bool long_bench = false;        // If so, `parts` is the text for a model with no chat template.
  bool has_alternatives = false;  // Other answers than the one in `parts` are accepted too.
  std::string place;              // The file's name and the record's line, for error messages.
};

// Parses a file in the format of docs/reference/samples.md. `label` is the file's name in errors.
std::vector<SampleRecord> ParseSampleFile(std::string_view text, const std::string& label);

// Calls `visit` with each record until it returns false. Unlike ParseSampleFile(), this allows any
// number of records, and chats with no answer.
void ForEachSample(std::string_view text, const std::string& label,
                   const std::function<bool(SampleRecord)>& visit);

// Whether a text starts with a JSON object that has the keys of a sample.
bool HoldsSamples(std::string_view text);

// Rewrites a valid file of samples as JSON lines, with one sample on each line.
std::string OneSamplePerLine(std::string_view text);

}  // namespace kvlab
