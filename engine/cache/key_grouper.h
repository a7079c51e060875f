#pragma once

#include <vector>

#include "common/quantizer/quantizer.h"
#include "engine/backend/arena.h"
#include "engine/backend/backend.h"

namespace kvlab {

// Sorts a KV head's tokens into `count` groups by their keys, up to `rows` tokens at a time.
class KeyGrouper {
 public:
  KeyGrouper(Arena& arena, KeyGrouping rule, int count, int64_t rows, int dim);

  // `centroids` is [kv_heads, count, dim]. Only the k-means rule reads it.
  void BeginHead(Backend& backend, const std::vector<float>& centroids, int head) const;

  // Returns a device array with each key's group index. The array is valid until the next call.
  const int32_t* Assign(Backend& backend, const Matrix& keys, int64_t first_position) const;

 private:
  KeyGrouping rule_;
  int count_;
  Matrix keys_;       // [rows, dim], fp32.
  Matrix centroids_;  // [count, dim]
  int32_t* groups_;   // [rows]
};

}  // namespace kvlab
