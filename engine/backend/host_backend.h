#pragma once

#include "engine/backend/backend.h"

namespace kvlab {

// The memory operations of a backend whose device is the host.
class HostBackend : public Backend {
 public:
  Buffer Allocate(int64_t bytes, Place place) final;
  int64_t FreeBytes() const final;
  void Upload(const void* host, int64_t bytes, void* to) final { Copy(host, bytes, to); }
  void Download(const void* from, int64_t bytes, void* host) final { Copy(from, bytes, host); }
  void Copy(const void* from, int64_t bytes, void* to) final;
  void Zero(void* to, int64_t bytes) final;
  const void* Stage(const void* host, int64_t /*bytes*/, void* /*room*/) final { return host; }
};

}  // namespace kvlab
