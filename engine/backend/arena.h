#pragma once

#include <cstdint>

#include "common/base/error.h"
#include "engine/backend/buffer.h"
#include "engine/backend/views.h"

namespace kvlab {

// A bump allocator over a device buffer. A function that takes an arena by value uses its free part
// as scratch. An arena with no buffer hands out null views and only counts bytes, so that the
// memory plan is made by the same code that later uses the memory.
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

  // Takes a part as an arena of its own, which several layouts can use in turn.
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
