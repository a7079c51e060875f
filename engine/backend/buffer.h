#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>

namespace kvlab {

// Memory that a backend allocated. The backend must outlive it.
using Buffer = std::unique_ptr<void, std::function<void(void*)>>;

// Every buffer starts at a multiple of this many bytes.
inline constexpr int64_t kBufferAlignment = 256;

constexpr int64_t AlignUp(int64_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

class MemoryMeter {
 public:
  void Add(int64_t bytes) {
    held_ += bytes;
    peak_ = std::max(peak_, held_);
  }
  void Remove(int64_t bytes) { held_ -= bytes; }
  void ResetPeak() { peak_ = held_; }

  int64_t held() const { return held_; }
  int64_t peak() const { return peak_; }

 private:
  int64_t held_ = 0;
  int64_t peak_ = 0;
};

}  // namespace kvlab
