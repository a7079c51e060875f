#include "engine/backend/host_backend.h"

#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "common/base/error.h"
#include "engine/backend/host_memory.h"

namespace kvlab {
namespace {

constexpr int64_t kWorthReturning = 1 << 20;
constexpr int64_t kHugePage = 2 << 20;

}  // namespace

Buffer HostBackend::Allocate(int64_t bytes, Place /*place*/) {
  if (bytes == 0) return {};
  void* data = nullptr;
  if (posix_memalign(&data, bytes < kHugePage ? kBufferAlignment : kHugePage, bytes) != 0) {
    Fail(ErrorKind::kOutOfMemory, "cannot allocate {} bytes; {} are free", bytes, FreeBytes());
  }
  // Products stride over many small pages.
  if (bytes >= kHugePage) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  meter().Add(bytes);
  return {data, [this, bytes](void* allocation) {
            std::free(allocation);
            // glibc keeps freed aligned blocks resident, and the next job often cannot use them.
            if (bytes >= kWorthReturning) malloc_trim(0);
            meter().Remove(bytes);
          }};
}

int64_t HostBackend::FreeBytes() const { return AvailableHostBytes(); }

void HostBackend::Copy(const void* from, int64_t bytes, void* to) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void HostBackend::Zero(void* to, int64_t bytes) {
  if (bytes > 0) std::memset(to, 0, bytes);
}

}  // namespace kvlab
