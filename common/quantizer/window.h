#pragma once

#include <cstdint>

// Marks arithmetic that is compiled for the host and for CUDA devices alike.
#ifdef __CUDACC__
#define KVLAB_HD __host__ __device__
#else
#define KVLAB_HD
#endif

namespace kvlab {

// The window of recent tokens that a query sees at high precision. By default it is empty.
struct Window {
  int64_t recent = 0;
  int64_t block = 1;  // Tokens leave the window this many at a time.

  // Returns the position of the first query whose window no longer includes `token`.
  KVLAB_HD int64_t Leaves(int64_t token) const { return (token / block + 1) * block - 1 + recent; }

  // The window of `query` is tokens [First(query), query], which may be empty.
  KVLAB_HD int64_t First(int64_t query) const {
    const int64_t left = query + 1 - recent;
    if (left <= 0) return 0;
    return block == 1 ? left : left / block * block;
  }
};

}  // namespace kvlab
