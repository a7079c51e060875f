#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common/base/spelling.h"

namespace kvlab {

// Refers to one value in a JSON file, or to a value that the file lacks. Reading it as the wrong
// type fails with a message that names the file and the field. It must not outlive its JsonFile.
class JsonField {
 public:
  // Returns the member `key`. If this field is absent or null, the result is an absent field.
  JsonField operator[](std::string_view key) const;

  bool written() const { return value_ != nullptr; }
  bool given() const;  // Whether the field is present and is not null.
  bool is_text() const;
  bool is_false() const;
  bool is_array() const;

  // Whether the field is a non-empty string, or contains one at any depth.
  bool HoldsText() const;

  JsonField Or(const JsonField& other) const { return given() ? *this : other; }

  // These return `fallback` for an absent or null field, and fail if there is no fallback.
  int64_t Integer(int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
  double Number(double least, double most, std::optional<double> fallback = {}) const;
  bool Flag(std::optional<bool> fallback = {}) const;
  std::string Text(std::optional<std::string_view> fallback = {}) const;

  // These return a list's items and an object's members, or nothing for an absent or null field.
  std::vector<JsonField> Items() const;
  std::vector<std::pair<std::string_view, JsonField>> Members() const;

  // Returns the members that are not null and that have never been looked up with operator[].
  std::vector<std::pair<std::string_view, JsonField>> Unread() const;

  // Marks this field as read, so that its parent's Unread() does not list it.
  void Dismiss() const { file_->read.insert(value_); }

  bool SameAs(const JsonField& other) const;
  const std::string& path() const { return path_; }

  // Throws kBadInput with the message "FILE: PATH is VALUE; REASON".
  [[noreturn]] void Reject(std::string_view reason) const;

 private:
  friend class JsonFile;

  struct Source {
    std::string name;
    mutable std::unordered_set<const nlohmann::json*> read;
  };

  JsonField(const nlohmann::json* value, const Source* file, std::string path)
      : value_(value), file_(file), path_(std::move(path)) {}

  JsonField Child(const nlohmann::json* value, std::string_view key) const;

  const nlohmann::json* value_;
  const Source* file_;
  std::string path_;
};

class JsonFile {
 public:
  // Fails unless `text` is a JSON object. `name` is the file's name in errors. The unquoted NaN,
  // Infinity and -Infinity that Python writes are parsed as strings, so reading one as a number
  // fails.
  JsonFile(std::string_view text, std::string name);
  ~JsonFile();

  JsonField root() const { return {document_.get(), &source_, ""}; }

 private:
  JsonField::Source source_;
  std::unique_ptr<const nlohmann::json> document_;
};

// Fails if `contents` is a Git LFS pointer, the stub that git leaves in place of a large file.
void RefuseLfsPointer(std::string_view contents, std::string_view name);

}  // namespace kvlab
