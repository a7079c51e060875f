#pragma once

#include <functional>
#include <string>
#include <string_view>

// The objects of a file that holds JSON lines, indented objects one after another, or an array.
namespace kvlab {

struct JsonRecord {
  std::string json;   // On one line, with null for Python's NaN. It may not be valid.
  std::string place;  // For messages: the file's label, and where the object starts.
};

// Calls `visit` for each object in `text`. Refuses any other value, and an unclosed array.
void ForEachJsonRecord(std::string_view text, const std::string& label,
                       const std::function<void(const JsonRecord&)>& visit);

// Valid JSON with each number made a string, which keeps its digits as they were written.
std::string WithNumbersAsText(std::string_view json);

}  // namespace kvlab
