#pragma once

#include "engine/backend/cuda/launch.cuh"

namespace kvlab::cuda {

// Iterates in order over the rows whose label equals `group`, testing 32 labels at a time. All 32
// threads of a warp must call it together, and they must have consecutive threadIdx.x.
class GroupRows {
 public:
  static constexpr int64_t kEnd = -1;

  // `labels` has `rows` entries, which give the group that each row belongs to.
  __device__ GroupRows(const int32_t* labels, int64_t rows, int group)
      : labels_(labels), rows_(rows), group_(group), label_ahead_(LabelFrom(0)) {}

  // Returns the index of the group's next row. Once there are no more, it always returns kEnd.
  __device__ int64_t Next() {
    while (pending_ == 0) {
      if (first_ + kWarp >= rows_) return kEnd;
      first_ += kWarp;
      pending_ = __ballot_sync(kAllLanes, label_ahead_ == group_);
      label_ahead_ = LabelFrom(first_ + kWarp);
    }
    const int lowest_bit = __popc(~pending_ & (pending_ - 1));
    pending_ &= pending_ - 1;
    return first_ + lowest_bit;
  }

 private:
  __device__ int LabelFrom(int64_t first) const {
    const int64_t row = first + threadIdx.x % kWarp;
    return row < rows_ ? labels_[row] : -1;
  }

  const int32_t* labels_;
  int64_t rows_;
  int group_;
  int label_ahead_;  // The prefetched label of this lane's row among the next 32 rows.
  int64_t first_ = -kWarp;
  unsigned pending_ = 0;  // Bit i is set if Next() has yet to return row first_ + i.
};

}  // namespace kvlab::cuda
