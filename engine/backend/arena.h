#pragma once

#include <cstdint>

#include "common/base/error.h"
#include "engine/backend/buffer.h"
#include "engine/backend/views.h"

namespace kvlab {

// A bump allocator over a device buffer. A function that gets a copy of an arena can allocate
// temporaries without using up the original. An arena with no buffer returns null pointers and only
// counts bytes, so the same layout code can compute how much memory a job will need.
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
      Fail(ErrorKind::kInternal, "the memory plan reserved {} bytes, but {} are needed", capacity_,
           used_);
    }
    return part;
  }

  // Reserves `bytes` as a separate arena. Copies of it let several users reuse that memory in turn.
  Arena Lend(int64_t bytes) { return {TakeBytes(bytes), bytes}; }

  int64_t used() const { return used_; }

 private:
  void* data_ = nullptr;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
};

// `Layout` is a struct of views whose constructor allocates them from the arena that it is given.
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
