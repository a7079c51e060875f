#include "engine/checkpoint/nf4_file.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "common/base/error.h"
#include "engine/checkpoint/safetensors.h"

namespace kvlab {

// A process can have 65,530 mappings, and a large mixture has more matrices than that.
constexpr int64_t kSmallestMapping = 32 << 20;

Nf4File::Nf4File(std::filesystem::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) FailWith(error.value());
  std::string name = folder_ / "nf4-XXXXXX";
  descriptor_ = Descriptor(mkostemp(name.data(), O_CLOEXEC));
  if (!descriptor_) FailWith(errno);
  unlink(name.c_str());
}

Nf4File::~Nf4File() {
  for (const std::string_view mapping : mappings_) {
    munmap(const_cast<char*>(mapping.data()), mapping.size());
  }
}

StoredMatrix Nf4File::Add(const StoredMatrix& matrix) {
  const size_t absmax_bytes = matrix.blocks() * sizeof(float);
  const size_t code_bytes = matrix.blocks() * kNf4Block / 2;
  const size_t bytes = absmax_bytes + code_bytes;
  // Through a mapping, a full disk would be a SIGBUS.
  Write(size_, {static_cast<const char*>(matrix.scales), absmax_bytes});
  Write(size_ + absmax_bytes, {static_cast<const char*>(matrix.data), code_bytes});
  const int64_t page = getpagesize();
  const int64_t padded = (bytes + page - 1) / page * page;
  if (padded > std::ssize(unused_)) {
    const size_t size = std::max(padded, kSmallestMapping);
    const void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_.get(), size_);
    if (mapping == MAP_FAILED) FailWith(errno);
    unused_ = mappings_.emplace_back(static_cast<const char*>(mapping), size);
  }
  const char* start = unused_.data();
  unused_.remove_prefix(padded);
  size_ += padded;
  return {Encoding::kNf4, matrix.rows, matrix.cols, start + absmax_bytes, start};
}

void Nf4File::ReleasePages() const {
  for (const std::string_view mapping : mappings_) ReleaseMapped(mapping);
}

void Nf4File::Write(int64_t offset, std::string_view bytes) const {
  if (!descriptor_.WriteAt(offset, bytes)) FailWith(errno);
}

void Nf4File::FailWith(int cause) const {
  Fail(ErrorKind::kNotHere, "cannot keep the NF4 weights in {}: {}; make room, or set KVLAB_HOME",
       folder_.string(), std::strerror(cause));
}

}  // namespace kvlab
