#pragma once

#include <cstdint>

#include "common/base/error.h"
#include "engine/backend/buffer.h"
#include "engine/backend/views.h"

namespace kvlab {

// Hands out consecutive parts of a buffer. A copy starts where the original stands, so passing one
// by value lends the rest for a while. One with no buffer hands out null views and only counts:
// that is how the memory plan is made from the same code that uses the memory.
class Arena {
 public:
  Arena() = default;
  Arena(void* data, int64_t capacity) : data_(data), capacity_(capacity) {}

  template <typename T>
  T* Take(int64_t count) {
    return static_cast<T*>(TakeBytes(count * static_cast<int64_t>(sizeof(T))));
  }

  Matrix TakeMatrix(Type type, int64_t rows, int64_t cols) {
    return {TakeBytes(rows * cols * SizeOf(type)), type, rows, cols, cols};
  }

  void* TakeBytes(int64_t bytes) {
    void* part = Advance(data_, used_);
    used_ += AlignUp(bytes);
    if (data_ != nullptr && used_ > capacity_) {
      Fail(ErrorKind::kInternal, "the memory plan gave {} bytes where {} are used", capacity_,
           used_);
    }
    return part;
  }

  // A part that several layouts can use in turn.
  Arena Lend(int64_t bytes) { return {TakeBytes(bytes), bytes}; }

  int64_t used() const { return used_; }

 private:
  void* data_ = nullptr;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
};

// A `Layout` is a struct of views, which its constructor takes from an arena.
template <typename Layout, typename... Args>
Layout LayOut(Arena arena, const Args&... args) {
  return Layout(arena, args...);
}

template <typename Layout, typename... Args>
int64_t BytesOf(const Args&... args) {
  Arena counter;
  [[maybe_unused]] const Layout layout(counter, args...);
  return counter.used();
}

}  // namespace kvlab
