#pragma once

#include <functional>
#include <string>
#include <string_view>

// Splits a file into JSON objects, which are called records. The objects may simply follow one
// another, as in JSON Lines, or be the items of a JSON array.
namespace kvlab {

struct JsonRecord {
  std::string json;   // The object on one line, with NaN replaced by null. It is not validated.
  std::string place;  // The file's name and the object's first line, for error messages.
};

// Calls `visit` for each JSON object in `text`. The objects may simply follow one another, as in
// JSON Lines, or be the items of an array. Refuses a value that is not an object, and an array that
// is not closed. `label` is the file's name in errors.
void ForEachJsonRecord(std::string_view text, const std::string& label,
                       const std::function<void(const JsonRecord&)>& visit);

// Puts quotes around each number in valid JSON, so that parsing keeps its digits as written.
std::string WithNumbersAsText(std::string_view json);

}  // namespace kvlab
