#pragma once

#include <map>
#include <vector>

#include "client/search/space.h"

namespace kvlab {

// Proposes new choices: edits of those in use, the more so the more layers use them and the more
// often that edit has paid before.
class Breeder {
 public:
  Breeder(const Space& space, const Catalog& catalog, uint64_t seed)
      : space_(space), catalog_(catalog), state_(seed) {}

  // `in_use` are the best assignments so far. None of the result was proposed before.
  std::vector<Choice> Propose(const std::vector<Assignment>& in_use, size_t count);

 private:
  struct Child {
    Choice choice;
    int edit = 0;
    bool used = false;
  };

  double ChanceOf(Part part, int edit) const;

  const Space& space_;
  const Catalog& catalog_;
  uint64_t state_;
  std::vector<Child> children_;
};

}  // namespace kvlab
