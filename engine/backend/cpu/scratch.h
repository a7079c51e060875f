#pragma once

#include <cstdint>
#include <vector>

namespace kvlab::cpu {

// A reusable temporary buffer. It is aligned to a cache line, and never shrinks.
class Scratch {
 public:
  // Returns room for `count` floats. The pointer is valid until the next call.
  float* Floats(int64_t count) {
    if (const int64_t lines = count / kLineFloats + 1; lines > std::ssize(lines_)) {
      lines_ = std::vector<Line>(lines);
    }
    return lines_.front().floats;
  }

 private:
  static constexpr int kLineFloats = 16;
  struct alignas(kLineFloats * sizeof(float)) Line {
    float floats[kLineFloats];
  };

  std::vector<Line> lines_;
};

}  // namespace kvlab::cpu
