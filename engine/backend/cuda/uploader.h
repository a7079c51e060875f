#pragma once

#include <cstdint>
#include <vector>

#include "engine/backend/cuda/handles.h"

namespace kvlab::cuda {

// Copies pageable host memory to the GPU through a ring of pinned buffers, and blocks only when the
// ring is full. A direct cudaMemcpyAsync() from pageable memory may wait for all the stream's work.
class Uploader {
 public:
  Uploader(cudaStream_t stream, int slots, int64_t slot_bytes);
  ~Uploader();

  // The caller may overwrite `host` as soon as this returns.
  void Upload(const void* host, int64_t bytes, void* to);

 private:
  cudaStream_t stream_;
  int64_t slot_bytes_;
  PinnedMemory ring_;
  std::vector<Event> emptied_;  // For each buffer, signals that its copy to the GPU is done.
  size_t next_ = 0;
};

}  // namespace kvlab::cuda
