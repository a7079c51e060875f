#pragma once

#include <functional>
#include <string>
#include <string_view>

// A record is one object in a file of JSON lines, of consecutive objects, or of one JSON array.
namespace kvlab {

struct JsonRecord {
  std::string json;   // The object on one line, with NaN replaced by null. It is not validated.
  std::string place;  // The file's name and the object's first line, for error messages.
};

// Calls `visit` for each object in `text`. Refuses any other value, and an unclosed array.
void ForEachJsonRecord(std::string_view text, const std::string& label,
                       const std::function<void(const JsonRecord&)>& visit);

// Puts quotes around each number in valid JSON, so that parsing keeps its digits as written.
std::string WithNumbersAsText(std::string_view json);

}  // namespace kvlab
