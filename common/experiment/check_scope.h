#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/spelling.h"
#include "common/experiment/checks.h"

namespace kvlab {

// Identifies the TOML table that is being checked, so that errors can point to it. The path, such
// as "arm/3/values", is used to look up a line number, and the label starts each error message.
class CheckScope {
 public:
  CheckScope() = default;
  CheckScope(std::string path, std::string label)
      : path_(std::move(path)), label_(std::move(label)) {}

  static CheckScope Entry(std::string_view kind, size_t index, std::string_view name) {
    return {fmt::format("{}/{}", kind, index), fmt::format("{} {}", kind, Quoted(name))};
  }

  CheckScope Inside(std::string_view key) const {
    return {PathOf(key), label_.empty() ? std::string(key) : fmt::format("{}, {}", label_, key)};
  }

  // Returns the scope of item `index` in the list `key`. Error messages count the items from 1.
  CheckScope Item(std::string_view key, size_t index) const {
    const CheckScope list = Inside(key);
    return {fmt::format("{}/{}", list.path_, index),
            fmt::format("{} entry {}", list.label_, index + 1)};
  }

  [[noreturn]] void Blame(std::string_view key, const std::string& message) const {
    throw ExperimentFault(PathOf(key), label_.empty() ? message : label_ + ": " + message);
  }

  // Throws unless `holds`, with a message that is the key followed by `complaint`.
  void Require(bool holds, std::string_view key, std::string_view complaint) const {
    if (!holds) Blame(key, fmt::format("{} {}", key, complaint));
  }

  // Refuses a value that is outside the range, or is NaN.
  template <typename T>
  void InRange(std::string_view key, T value, std::type_identity_t<T> least,
               std::type_identity_t<T> most) const {
    if (value >= least && value <= most) return;
    Blame(key, fmt::format("{} is {}; allowed: {} to {}", key, value, least, most));
  }

  void OneOf(std::string_view key, const std::string& word,
             const std::vector<std::string>& allowed) const {
    if (std::ranges::find(allowed, word) != allowed.end()) return;
    Blame(key, fmt::format("{} is {}; {}", key, Quoted(word), Alternatives(word, allowed)));
  }

 private:
  std::string PathOf(std::string_view key) const {
    return path_.empty() ? std::string(key) : fmt::format("{}/{}", path_, key);
  }

  std::string path_;
  std::string label_;
};

// The most entries in any list of an experiment file, such as its arms or its span ends.
inline constexpr size_t kMaxEntries = 1000;

inline void CheckCount(const CheckScope& scope, std::string_view key, size_t count, size_t least) {
  scope.Require(count >= least && count <= kMaxEntries, key,
                fmt::format("has {} entries; allowed: {} to {}", count, least, kMaxEntries));
}

}  // namespace kvlab
