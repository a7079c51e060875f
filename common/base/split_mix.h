#pragma once

#include <cstdint>

namespace kvlab {

// SplitMix64 is a small random number generator. It adds this to its state for each number.
inline constexpr uint64_t kSplitMixStep = 0x9E3779B97F4A7C15;

// Returns the number that the generator gives next from `state`.
inline uint64_t SplitMix64(uint64_t state) {
  uint64_t z = state + kSplitMixStep;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

}  // namespace kvlab
