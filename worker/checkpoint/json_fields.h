#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/spelling.h"

namespace kvlab {

// A place in a JSON document, which may hold nothing. A value of the wrong type is refused with
// the file's name and the path to it. It is valid while its JsonFile lives.
class JsonField {
 public:
  // The member of that name. Nothing has only empty members.
  JsonField operator[](std::string_view key) const;

  bool written() const { return value_ != nullptr; }
  bool given() const;  // Written, and not null.
  bool is_text() const;

  // This field if it is given, else `other`.
  JsonField Or(const JsonField& other) const { return given() ? *this : other; }

  // With no `fallback`, the field must be given.
  int64_t Integer(int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
  double Number(double least, double most, std::optional<double> fallback = {}) const;
  bool Flag(std::optional<bool> fallback = {}) const;
  std::string Text(std::optional<std::string_view> fallback = {}) const;

  // Both are empty unless the field is given.
  std::vector<JsonField> Items() const;
  std::vector<std::pair<std::string_view, JsonField>> Members() const;

  // Refuses with "FILE: PATH is VALUE; `reason`".
  [[noreturn]] void Reject(std::string_view reason) const;

 private:
  friend class JsonFile;

  JsonField(const nlohmann::json* value, const std::string* file, std::string path)
      : value_(value), file_(file), path_(std::move(path)) {}

  JsonField Child(const nlohmann::json* value, std::string_view key) const;

  const nlohmann::json* value_;
  const std::string* file_;
  std::string path_;
};

class JsonFile {
 public:
  // Refuses text that is not a JSON object. `name` is for messages.
  JsonFile(std::string_view text, std::string name);
  ~JsonFile();

  JsonField root() const { return {document_.get(), &name_, ""}; }

 private:
  std::string name_;
  std::unique_ptr<const nlohmann::json> document_;
};

// Refuses the few lines of text that git leaves in place of a large file when LFS is missing.
void RefuseLfsPointer(std::string_view contents, std::string_view name);

}  // namespace kvlab
