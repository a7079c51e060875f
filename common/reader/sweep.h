#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/reader/toml_tree.h"

namespace kvlab {

// Steps through the combinations of the lists that a reader meets in place of values. The reader
// reads the same thing once for each, so a list that it does not reach makes no combinations, and
// one that it reaches twice has the same item both times. The last list met varies fastest.
class Sweep {
 public:
  struct Pick {
    const TomlValue* list;
    size_t index;
    std::string path;  // Of the key at which the list was first met.
  };
  using Combination = std::vector<Pick>;

  // `file` names the file in errors.
  explicit Sweep(std::string file) : file_(std::move(file)) {}

  // `value` itself, or the present item if it is a list. Refuses an empty list or a repeated item.
  const TomlValue& Choose(const TomlValue& value, const std::string& path);

  // The lists of two items or more that were met since Next().
  const Combination& picks() const { return picks_; }
  // Such as `bits = 2, group = 32`.
  std::string Describe() const;

  // Moves to the next combination. After the last it returns false, and is as new.
  bool Next();

 private:
  void CheckList(const TomlValue& list);

  std::string file_;
  Combination picks_;
  std::vector<size_t> planned_;  // The indices for the first lists to be met.
  std::set<const TomlValue*> checked_;
};

// A name for each combination of the arm `name`, such as "v-bits2-group32". Paths start "arm/N/".
std::vector<std::string> MemberNames(const std::string& name,
                                     const std::vector<Sweep::Combination>& combinations);

}  // namespace kvlab
