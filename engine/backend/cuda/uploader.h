#pragma once

#include <cstdint>
#include <vector>

#include "engine/backend/cuda/handles.h"

namespace kvlab::cuda {

// Copies ordinary host memory to the device through a ring of pinned slots. CUDA's own copy from
// such memory may wait for all that is in the stream; this waits only when the ring is full.
class Uploader {
 public:
  Uploader(cudaStream_t stream, int slots, int64_t slot_bytes);
  ~Uploader();

  // `host` may be reused at once.
  void Upload(const void* host, int64_t bytes, void* to);

 private:
  cudaStream_t stream_;
  int64_t slot_bytes_;
  PinnedMemory ring_;
  std::vector<Event> emptied_;  // Each slot's event marks the end of its latest copy.
  size_t next_ = 0;
};

}  // namespace kvlab::cuda
