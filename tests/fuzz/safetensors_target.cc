#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "engine/checkpoint/hf_folder.h"
#include "engine/checkpoint/mapped_file.h"
#include "tests/fuzz/contract.h"
#include "tests/fuzz/targets.h"

namespace kvlab::fuzz {
namespace {

// The path of a file in memory that holds `contents` until the next call.
std::string FileOf(std::string_view contents) {
  static const int descriptor = memfd_create("weights", MFD_CLOEXEC);
  Require(ftruncate(descriptor, 0) == 0 &&
              pwrite(descriptor, contents.data(), contents.size(), 0) == std::ssize(contents),
          "the input can be written");
  return fmt::format("/proc/self/fd/{}", descriptor);
}

// AddressSanitizer does not watch a mapping, so the tensors' bounds are checked here.
void ReadWeights(std::string_view contents) {
  const TensorFile file = MapSafetensors(FileOf(contents));
  std::vector<std::string_view> parts;
  for (const auto& [name, tensor] : file.tensors) {
    uint64_t elements = 1;
    for (const int64_t size : tensor.shape) {
      Require(size >= 0 && !__builtin_mul_overflow(elements, size, &elements), "a shape is sane");
    }
    Require(elements == static_cast<uint64_t>(tensor.elements), "elements follow from the shape");
    const int width = tensor.dtype == "F32" ? 4 : 2;
    if (tensor.dtype == "F32" || tensor.dtype == "F16" || tensor.dtype == "BF16") {
      Require(tensor.bytes.size() == elements * width, "a tensor has all its bytes");
    }
    ReleaseMapped(tensor.bytes);
    parts.push_back(tensor.bytes);
  }
  std::ranges::sort(parts, {}, [](std::string_view part) { return part.data(); });
  std::string data;
  for (const std::string_view part : parts) data += part;
  Require(contents.ends_with(data), "the tensors are the end of the file");
}

// Mutation seldom keeps a header and its stated length in step.
std::string WithHeaderLength(std::string_view input) {
  const uint64_t length = std::min(input.find('\n'), input.size() - 1) + 1;
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(input);
}

void ReadIndex(std::string_view input) {
  for (const std::string& name : ShardNames(input)) {
    Require(std::filesystem::path(name).filename() == name && name != "..",
            "a shard is in the model's folder");
    Require(name == Printable(name), "a shard's name is fit to show");
    Require(name.size() <= 255, "a shard's name can be a file's");
  }
}

}  // namespace

bool Safetensors(std::string_view input) {
  const bool index = Accepts([&] { ReadIndex(input); });
  const bool whole = Accepts([&] { ReadWeights(input); });
  return Accepts([&] { ReadWeights(WithHeaderLength(input)); }) || index || whole;
}

}  // namespace kvlab::fuzz
