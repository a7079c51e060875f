#include "engine/backend/cuda/uploader.h"

#include <algorithm>
#include <cstring>

namespace kvlab::cuda {
namespace {

// Copies with several threads, because one thread is far slower than the bus to the GPU, especially
// when reading the source causes page faults. It uses either one thread or all of them, because
// OpenMP ends the threads that a smaller team leaves out.
void CopyOnHost(char* to, const char* from, int64_t bytes) {
  constexpr int64_t kPiece = 64 << 10;
  const auto pieces = static_cast<int>((bytes + kPiece - 1) / kPiece);
#pragma omp parallel for schedule(static) if (pieces > 4)
  for (int piece = 0; piece < pieces; ++piece) {
    const int64_t first = piece * kPiece;
    std::memcpy(to + first, from + first, std::min(kPiece, bytes - first));
  }
}

}  // namespace

Uploader::Uploader(cudaStream_t stream, int slots, int64_t slot_bytes)
    : stream_(stream), slot_bytes_(slot_bytes) {
  void* ring = nullptr;
  Check(cudaMallocHost(&ring, slots * slot_bytes), "pinning memory for uploads");
  ring_.reset(ring);
  for (int slot = 0; slot < slots; ++slot) emptied_.push_back(MakeEvent());
}

Uploader::~Uploader() { cudaStreamSynchronize(stream_); }

void Uploader::Upload(const void* host, int64_t bytes, void* to) {
  for (int64_t done = 0; done < bytes; done += slot_bytes_) {
    const int64_t count = std::min(slot_bytes_, bytes - done);
    char* slot = static_cast<char*>(ring_.get()) + next_ * slot_bytes_;
    cudaEvent_t emptied = emptied_[next_].get();
    next_ = (next_ + 1) % emptied_.size();
    Check(cudaEventSynchronize(emptied), "an upload");
    CopyOnHost(slot, static_cast<const char*>(host) + done, count);
    Check(cudaMemcpyAsync(static_cast<char*>(to) + done, slot, count, cudaMemcpyHostToDevice,
                          stream_),
          "an upload");
    Check(cudaEventRecord(emptied, stream_), "an upload");
  }
}

}  // namespace kvlab::cuda
