#include "engine/checkpoint/mapped_file.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "common/base/descriptor.h"
#include "common/base/error.h"

namespace kvlab {
namespace {

// The SIGBUS handler reads the table of mappings, so the table uses no lock and is never freed.
struct Mapping {
  std::atomic<char*> start;
  std::atomic<size_t> size;
};
std::array<Mapping, 4096> mappings;
std::atomic<int64_t> failed_reads;

void OnBusError(int number, siginfo_t* info, void* /*context*/) {
  const auto* address = static_cast<char*>(info->si_addr);
  for (const auto& [start, size] : mappings) {
    if (info->si_code <= 0 || address < start || address >= start + size) continue;
    ++failed_reads;
    constexpr int kZeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(start, size, PROT_READ, kZeros, -1, 0) != MAP_FAILED) return;
  }
  signal(number, SIG_DFL);
  raise(number);
}

}  // namespace

std::shared_ptr<const char> MapFile(const std::filesystem::path& file, int64_t size) {
  struct sigaction action {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);

  const Descriptor descriptor(file, O_RDONLY);
  if (!descriptor) Refuse("cannot read {}: {}", file.string(), std::strerror(errno));
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor.get(), 0);
  if (start == MAP_FAILED) {
    const int cause = errno;
    Fail(cause == ENOMEM ? ErrorKind::kOutOfMemory : ErrorKind::kBadInput, "cannot map {}: {}",
         file.string(), std::strerror(cause));
  }
  auto* const entry = std::ranges::find_if(mappings, [&](Mapping& mapping) {
    char* none = nullptr;
    return mapping.start.compare_exchange_strong(none, static_cast<char*>(start));
  });
  if (entry == mappings.end()) {
    munmap(start, size);
    Refuse("a model can have at most {} files of weights", mappings.size());
  }
  entry->size = size;
  return {static_cast<const char*>(start), [entry, start, size](const char*) {
            entry->size = 0;
            entry->start = nullptr;
            munmap(start, size);
          }};
}

int64_t FailedMappedReads() { return failed_reads; }

void ReleaseMapped(std::string_view bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  madvise(const_cast<char*>(bytes.data()) - into_page, into_page + bytes.size(), MADV_DONTNEED);
}

}  // namespace kvlab
