#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/reader/toml_tree.h"

namespace kvlab {

// Steps through the combinations of the lists that an arm gives in place of single values. The arm
// is read once for each combination, so a list that is never read makes none, and one that is read
// twice gives the same item both times. The last list to be read varies fastest.
class Sweep {
 public:
  struct Pick {
    const TomlValue* list;
    size_t index;
    std::string path;  // The key under which the list was first read.
  };
  using Combination = std::vector<Pick>;

  // `file` names the file in errors.
  explicit Sweep(std::string file) : file_(std::move(file)) {}

  // Returns `value`, or its current item if it is a list. Refuses empty lists and repeated items.
  const TomlValue& Choose(const TomlValue& value, const std::string& path);

  // The lists of two items or more that were read since Next().
  const Combination& picks() const { return picks_; }
  // Spells out the current combination, such as `bits = 2, group = 32`.
  std::string Describe() const;

  // Moves to the next combination. After the last it returns false, and starts afresh.
  bool Next();

 private:
  void CheckList(const TomlValue& list);

  std::string file_;
  Combination picks_;
  std::vector<size_t> planned_;  // The item to take from each list, in the order of reading.
  std::set<const TomlValue*> checked_;
};

// A name for each combination of the arm `name`, such as "v-bits2-group32". Paths start "arm/N/".
std::vector<std::string> MemberNames(const std::string& name,
                                     const std::vector<Sweep::Combination>& combinations);

}  // namespace kvlab
