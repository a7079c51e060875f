#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "common/base/json_fields.h"
#include "engine/checkpoint/hf_folder.h"
#include "engine/checkpoint/mapped_file.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "tensors are read in place");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The safetensors format sets this limit.
constexpr size_t kMaxDimensions = 64;
constexpr size_t kLongestFileName = 255;
constexpr int64_t kMaxSize = std::numeric_limits<int64_t>::max() / 16;

// Returns 0 for a dtype that is unknown or narrower than a byte.
int64_t ElementBytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  return dtype == "I8" || dtype == "U8" || dtype == "BOOL" || dtype.starts_with("F8_") ? 1 : 0;
}

std::string_view HeaderOf(std::string_view contents, const std::string& name) {
  uint64_t length = 0;
  std::memcpy(&length, contents.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) {
    Refuse("{} is not a safetensors file: its header would be {} bytes long", name, length);
  }
  if (length > contents.size() - kLengthBytes) {
    Refuse("{} is cut off inside its header, after {} bytes; download it again", name,
           contents.size());
  }
  return contents.substr(kLengthBytes, length);
}

// A tensor's range of bytes, counted from the end of the file's header.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
  std::string name;

  auto operator<=>(const Extent&) const = default;
};

Extent ReadExtent(std::string_view name, const JsonField& offsets) {
  const std::vector<JsonField> ends = offsets.Items();
  if (ends.size() != 2) offsets.Reject("expected two offsets");
  const int64_t begin = ends[0].Integer(0, kMaxSize);
  return {begin, ends[1].Integer(begin, kMaxSize), std::string(name)};
}

RawTensor ReadTensor(const JsonField& entry, int64_t bytes) {
  RawTensor tensor{.dtype = entry["dtype"].Text(), .elements = 1};
  const JsonField shape = entry["shape"];
  if (!shape.given()) shape.Reject("expected an array");
  const std::vector<JsonField> dimensions = shape.Items();
  if (dimensions.size() > kMaxDimensions) {
    shape.Reject(fmt::format("a tensor can have at most {} dimensions", kMaxDimensions));
  }
  for (const JsonField& dimension : dimensions) {
    const int64_t size = tensor.shape.emplace_back(dimension.Integer(0, kMaxSize));
    if (size > 0 && tensor.elements > kMaxSize / size) dimension.Reject("the tensor is too large");
    tensor.elements *= size;
  }
  const int64_t needed = tensor.elements * ElementBytes(tensor.dtype);
  if (ElementBytes(tensor.dtype) > 0 && needed != bytes) {
    shape.Reject(fmt::format("it needs {} bytes, but data_offsets give {}", needed, bytes));
  }
  return tensor;
}

// The tensors must follow one another and fill the file.
void CheckLayout(std::vector<Extent>& extents, int64_t data_start, int64_t size,
                 const std::string& name) {
  std::ranges::sort(extents);
  int64_t end = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != end) {
      Refuse("{} is malformed: tensor {} starts at offset {}, but the one before it ends at {}",
             name, Quoted(extent.name), extent.begin, end);
    }
    end = extent.end;
  }
  if (data_start + end != size) {
    Refuse("{} is {}: it has {} bytes, but its header describes {}; download it again", name,
           size < data_start + end ? "cut off" : "too long", size, data_start + end);
  }
}

}  // namespace

std::vector<std::string> ShardNames(std::string_view index_json) {
  const JsonFile index(index_json, kWeightsIndexFile);
  const JsonField weight_map = index.root()["weight_map"];
  std::set<std::string> names;
  for (const auto& [tensor, shard] : weight_map.Members()) {
    const std::string name = shard.Text();
    // The name must be printable, because later messages show it without escaping it.
    if (!name.ends_with(".safetensors") || name.find('/') != std::string::npos ||
        name.size() > kLongestFileName || name != Printable(name)) {
      shard.Reject("expected the name of a .safetensors file in the same folder");
    }
    names.insert(name);
  }
  if (names.empty()) weight_map.Reject("it must list the tensors");
  return {names.begin(), names.end()};
}

TensorFile MapSafetensors(const fs::path& file) {
  const std::string name = file.string();
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(file, error));
  if (error) Refuse("cannot read {}: {}", name, error.message());
  if (size < kLengthBytes) Refuse("{} is cut off after {} bytes; download it again", name, size);
  TensorFile mapped{MapFile(file, size)};
  const std::string_view contents(mapped.mapping.get(), size);
  mapped.contents = contents;
  RefuseLfsPointer(contents, name);

  const std::string_view header_text = HeaderOf(contents, name);
  const JsonFile header(header_text, "the header of " + name);
  std::vector<Extent> extents;
  for (const auto& [tensor, entry] : header.root().Members()) {
    if (tensor == "__metadata__") continue;
    const Extent& extent = extents.emplace_back(ReadExtent(tensor, entry["data_offsets"]));
    mapped.tensors[extent.name] = ReadTensor(entry, extent.end - extent.begin);
  }
  const int64_t data_start = kLengthBytes + std::ssize(header_text);
  CheckLayout(extents, data_start, size, name);
  for (const Extent& extent : extents) {
    mapped.tensors[extent.name].bytes =
        contents.substr(data_start + extent.begin, extent.end - extent.begin);
  }
  return mapped;
}

}  // namespace kvlab
