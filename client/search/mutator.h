#pragma once

#include <vector>

#include "client/search/space.h"

namespace kvlab {

// Proposes new choices by changing one setting of a choice that is in use. It favours choices that
// many layers use, and edits whose results were often adopted before.
class Mutator {
 public:
  Mutator(const Space& space, const Catalog& catalog, uint64_t seed)
      : space_(space), catalog_(catalog), state_(seed) {}

  // Returns up to `count` choices never proposed before. `in_use` are the best assignments so far.
  std::vector<Choice> Propose(const std::vector<Assignment>& in_use, size_t count);

 private:
  struct Mutation {
    Choice choice;
    int edit = 0;
    bool used = false;
  };

  double ChanceOf(Part part, int edit) const;

  const Space& space_;
  const Catalog& catalog_;
  uint64_t state_;
  std::vector<Mutation> tried_;
};

}  // namespace kvlab
