#pragma once

#include <cstdint>

namespace kvlab::cpu {

template <typename Body>
void ParallelFor(int64_t count, const Body& body) {
#pragma omp parallel for schedule(static)
  for (int64_t i = 0; i < count; ++i) body(i);
}

}  // namespace kvlab::cpu
