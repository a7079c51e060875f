#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/reader/toml_tree.h"

namespace kvlab {

// An [[arm]] may give lists in place of single values, and then makes one arm per combination. This
// class steps through the combinations, and the caller reads the [[arm]] again for each. Only lists
// that are passed to Choose() count, and the last one that is read varies fastest.
class Sweep {
 public:
  struct Pick {
    const TomlValue* list;
    size_t index;
    std::string path;  // The key under which the list was first read.
  };
  using Combination = std::vector<Pick>;

  explicit Sweep(std::string file) : file_(std::move(file)) {}

  // Returns `value`, or its current item if it is a list. Refuses empty lists and repeated items.
  const TomlValue& Choose(const TomlValue& value, const std::string& path);

  // Returns the item chosen from each list of two or more that has been read since Next().
  const Combination& picks() const { return picks_; }
  // Spells out the current combination, such as `bits = 2, group = 32`.
  std::string Describe() const;

  // Moves to the next combination. After the last one, it returns false and is ready for a new arm.
  bool Next();

 private:
  void CheckList(const TomlValue& list);

  std::string file_;
  Combination picks_;
  std::vector<size_t> planned_;  // The item to take from each list, in the order of reading.
  std::set<const TomlValue*> checked_;
};

// Returns an arm's name for each combination, such as "v-bits2-group32" if `name` is "v". The path
// in each Pick must start with "arm/N/".
std::vector<std::string> MemberNames(const std::string& name,
                                     const std::vector<Sweep::Combination>& combinations);

}  // namespace kvlab
