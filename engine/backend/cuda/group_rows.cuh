#pragma once

#include "engine/backend/cuda/launch.cuh"

namespace kvlab::cuda {

// Walks the rows of one group in order, looking at 32 labels at a time. A whole warp, of
// neighbouring threadIdx.x, must use it together.
class GroupRows {
 public:
  static constexpr int64_t kEnd = -1;

  // `labels` is each row's group: [rows].
  __device__ GroupRows(const int32_t* labels, int64_t rows, int group)
      : labels_(labels), rows_(rows), group_(group), label_ahead_(LabelFrom(0)) {}

  // Returns the group's next row, or kEnd on every call after the last.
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
  int label_ahead_;  // This lane's label among the next 32, which is prefetched.
  int64_t first_ = -kWarp;
  unsigned pending_ = 0;  // Bit i is set if row first_ + i is in the group and is still to come.
};

}  // namespace kvlab::cuda
