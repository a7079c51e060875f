#pragma once

#include <vector>

#include "client/search/space.h"

namespace kvlab {

// Proposes new quantizers for a search, each by changing one setting of a quantizer that is in use.
// It favours quantizers that many layers use, and kinds of change that have succeeded before.
class Mutator {
 public:
  Mutator(const Space& space, const Catalog& catalog, uint64_t seed)
      : space_(space), catalog_(catalog), state_(seed) {}

  // Returns up to `count` untried quantizers. `in_use` holds the search's best solutions so far.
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
