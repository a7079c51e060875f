// ggml aborts the process if a header has an empty key, an alignment of the wrong type or a
// dimension of 0. Its time also grows with the square of the number of keys or tensors. So this
// file checks the header before ggml sees it.

#include <gguf.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/base/error.h"
#include "engine/checkpoint/gguf/gguf_file.h"

namespace kvlab {
namespace {

constexpr uint64_t kMostEntries = 1 << 14;
constexpr uint64_t kMostElements = uint64_t{1} << 48;

class HeaderWalk {
 public:
  HeaderWalk(std::string_view contents, const std::string& name)
      : rest_(contents), size_(contents.size()), name_(name) {}

  std::string_view Take(uint64_t count, uint64_t each = 1) {
    if (count > rest_.size() / each)
      Refuse("{} is cut off after {} bytes, inside its header; download it again", name_, size_);
    const std::string_view taken = rest_.substr(0, count * each);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <typename T>
  T Read() {
    T value{};
    std::memcpy(&value, Take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  void SkipKey() {
    // The size of a value of each gguf_type. Strings and arrays have no fixed size.
    constexpr std::array<uint64_t, GGUF_TYPE_COUNT> kSizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    const std::string_view key = ReadName();
    auto type = Read<uint32_t>();
    if (key == GGUF_KEY_GENERAL_ALIGNMENT && type != GGUF_TYPE_UINT32)
      Refuse("{}: {} is not a 32-bit whole number", name_, key);
    uint64_t count = 1;
    if (type == GGUF_TYPE_ARRAY) {
      type = Read<uint32_t>();
      count = Read<uint64_t>();
    }
    if (type >= GGUF_TYPE_COUNT || type == GGUF_TYPE_ARRAY)
      Refuse("{}: the key {} has values of the unknown type {}", name_, Quoted(key), type);
    if (type != GGUF_TYPE_STRING) Take(count, kSizes[type]);
    for (uint64_t i = 0; type == GGUF_TYPE_STRING && i < count; ++i) Take(Read<uint64_t>());
  }

  void SkipTensor() {
    const std::string tensor = Quoted(ReadName());
    const auto dimensions = Read<uint32_t>();
    if (dimensions > GGML_MAX_DIMS)
      Refuse("{}: tensor {} has {} dimensions", name_, tensor, dimensions);
    for (uint64_t i = 0, elements = 1; i < dimensions; ++i) {
      const auto size = Read<uint64_t>();
      if (size == 0 || size > kMostElements / elements)
        Refuse("{}: tensor {} has a dimension of size {}", name_, tensor, size);
      elements *= size;
    }
    const auto type = Read<uint32_t>();
    if (type >= GGML_TYPE_COUNT || ggml_blck_size(static_cast<ggml_type>(type)) == 0) {
      Refuse(
          "{}: tensor {} has the unknown type {}; it was removed from ggml {}, is newer than that, "
          "or belongs to a fork of llama.cpp",
          name_, tensor, type, ggml_version());
    }
    Read<uint64_t>();  // The offset, which ggml checks.
  }

 private:
  std::string_view ReadName() {
    constexpr size_t kLongest = 256;
    const std::string_view text = Take(Read<uint64_t>());
    const auto printable = [](char c) { return c >= ' ' && c <= '~'; };
    if (text.empty() || text.size() > kLongest || !std::ranges::all_of(text, printable)) {
      Refuse("{} is damaged: the name that ends at byte {} is empty, too long or not ASCII", name_,
             size_ - rest_.size());
    }
    return text;
  }

  std::string_view rest_;
  size_t size_;
  const std::string& name_;
};

}  // namespace

void ScreenGgufHeader(std::string_view contents, const std::string& name) {
  RefuseLfsPointer(contents, name);
  if (!std::string_view(GGUF_MAGIC).starts_with(contents.substr(0, 4)))
    Refuse("{} is not a GGUF file; for a model in safetensors files, give its folder", name);
  HeaderWalk walk(contents, name);
  walk.Take(4);
  if (const auto version = walk.Read<uint32_t>(); version < 2 || version > GGUF_VERSION) {
    Refuse("{} is GGUF of version {}; the supported versions are 2 to {}, in little-endian order",
           name, version, GGUF_VERSION);
  }
  const auto tensors = walk.Read<uint64_t>();
  const auto keys = walk.Read<uint64_t>();
  if (std::max(tensors, keys) > kMostEntries) {
    Refuse("{} declares {} tensors and {} keys; the limit for each is {}", name, tensors, keys,
           kMostEntries);
  }
  for (uint64_t i = 0; i < keys; ++i) walk.SkipKey();
  for (uint64_t i = 0; i < tensors; ++i) walk.SkipTensor();
}

}  // namespace kvlab
