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

// A place in a JSON document, which may be absent. Reading it as the wrong type fails with a
// message that names the file and the path. It is valid while its JsonFile lives.
class JsonField {
 public:
  // Returns the member of that name. Every member of an absent or null field is absent.
  JsonField operator[](std::string_view key) const;

  bool written() const { return value_ != nullptr; }
  bool given() const;  // Whether it is written and is not null.
  bool is_text() const;
  bool is_false() const;
  bool is_array() const;

  // Whether it is a non-empty string, or contains one at any depth.
  bool HoldsText() const;

  // This field if it is given, else `other`.
  JsonField Or(const JsonField& other) const { return given() ? *this : other; }

  // With no `fallback`, the field must be given.
  int64_t Integer(int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
  double Number(double least, double most, std::optional<double> fallback = {}) const;
  bool Flag(std::optional<bool> fallback = {}) const;
  std::string Text(std::optional<std::string_view> fallback = {}) const;

  // These return a list's items and an object's members, or nothing for an absent or null field.
  std::vector<JsonField> Items() const;
  std::vector<std::pair<std::string_view, JsonField>> Members() const;

  // The members, other than null ones, that operator[] has not been asked for.
  std::vector<std::pair<std::string_view, JsonField>> Unread() const;

  // Keeps this field out of Unread(), for a key that another one overrides.
  void Dismiss() const { file_->read.insert(value_); }

  bool SameAs(const JsonField& other) const;
  const std::string& path() const { return path_; }

  // Refuses with "FILE: PATH is VALUE; `reason`".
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
  // Refuses text that is not a JSON object. `name` is for messages. The NaN and Infinity that
  // Python writes are read as strings, so they are refused only where a number is asked for.
  JsonFile(std::string_view text, std::string name);
  ~JsonFile();

  JsonField root() const { return {document_.get(), &source_, ""}; }

 private:
  JsonField::Source source_;
  std::unique_ptr<const nlohmann::json> document_;
};

// Refuses the few lines of text that git leaves in place of a large file when LFS is missing.
void RefuseLfsPointer(std::string_view contents, std::string_view name);

}  // namespace kvlab
