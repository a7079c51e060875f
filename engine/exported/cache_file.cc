#include "engine/exported/cache_file.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/json_fields.h"
#include "common/base/safetensors.h"
#include "common/results/table_json.h"
#include "engine/exported/codec_tables.h"
#include "engine/exported/description.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

// A safetensors file starts with the length of its JSON header. In every version of an exported
// file, the header starts with kOpening and then the SHA-256 of all the bytes after that hash. So
// damage is found before anything is parsed.
constexpr std::string_view kOpening = R"({"__metadata__":{"format":"kvlab-cache","sha256":")";
constexpr size_t kOpeningAt = sizeof(uint64_t);
constexpr size_t kChecksumAt = kOpeningAt + kOpening.size();
constexpr size_t kChecksumDigits = 64;
constexpr size_t kCheckedFrom = kChecksumAt + kChecksumDigits;

std::string ChecksumOf(std::string_view contents) { return Sha256(contents.substr(kCheckedFrom)); }

bool HasOpening(std::string_view contents) {
  return contents.size() >= kChecksumAt && contents.substr(kOpeningAt).starts_with(kOpening);
}

std::string ReadStart(const fs::path& file, size_t bytes) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) Refuse("cannot read {}: {}", file.string(), std::strerror(errno));
  std::string contents(bytes, '\0');
  stream.read(contents.data(), std::ssize(contents));
  contents.resize(stream.gcount());
  return contents;
}

std::string TensorName(const CacheShape& shape, std::string_view table) {
  return fmt::format("layer{}/{}", shape.layer, table);
}

// Returns the table of RoPE's frequencies, of which there is one for each rotated pair of channels.
CodecTable RopeTable(int64_t pairs) {
  return {"rope_frequencies", &FittedCodec::rope_frequencies, {pairs}};
}

// Calls `visit(table, fitted)` for each table that the layer's codecs need, other than RopeTable().
void ForEachTable(auto& layer, const auto& visit) {
  for (const Side side : {Side::kKeys, Side::kValues}) {
    const Quantizer& quantizer = layer.quantizers[static_cast<int>(side)];
    auto& fitted = layer.fitted[static_cast<int>(side)];
    for (const bool high : {false, true}) {
      const Codec& codec = high ? quantizer.keep.high : quantizer.codec;
      std::vector<CodecTable> tables = CodecTables(codec, side, high, layer.shape);
      if (codec.grid == kScaledFp8Grid) {
        tables.push_back(
            {TablePrefix(side, high) + "scales", &FittedCodec::scales, {layer.shape.heads}});
      }
      for (const CodecTable& table : tables) visit(table, high ? fitted.high : fitted.low);
    }
  }
}

// Fills in the layer's tables, and removes them from `tensors`.
void TakeTables(RawTensors& tensors, int64_t longest, const std::string& file,
                ExportedLayer& layer) {
  const auto take = [&](const CodecTable& table, FittedCodec& fitted) {
    const std::string name = TensorName(layer.shape, table.name);
    try {
      const auto entry = tensors.extract(name);
      if (entry.empty()) Refuse("is missing");
      const RawTensor& tensor = entry.mapped();
      if (tensor.dtype != "F32") Refuse("has the type {}; expected F32", Quoted(tensor.dtype));
      std::vector<float>& values = fitted.*table.values;
      values.resize(tensor.elements);
      std::ranges::copy(tensor.bytes, reinterpret_cast<char*>(values.data()));
      CheckTable(table, tensor.shape, values);
      if (table.values == &FittedCodec::longest && values[0] < static_cast<float>(longest))
        Refuse("is {}, which is less than the file's {} tokens", values[0], longest);
    } catch (const Error& error) {
      Refuse("{}: tensor {} {}", file, name, error.what());
    }
  };
  ForEachTable(layer, take);
  // A model may rotate only some of a head's channels, so the RoPE table may have fewer than
  // key_dim / 2 frequencies.
  const auto rope = tensors.find(TensorName(layer.shape, RopeTable(0).name));
  const int64_t pairs = rope == tensors.end() ? 0 : rope->second.elements;
  FittedQuantizer& keys = layer.fitted[static_cast<int>(Side::kKeys)];
  take(RopeTable(std::min<int64_t>(pairs, layer.shape.key_dim / 2)), keys.low);
  keys.high.rope_frequencies = keys.low.rope_frequencies;
}

}  // namespace

bool IsCacheFile(const fs::path& file) {
  std::error_code unreadable;
  return fs::is_regular_file(file, unreadable) && HasOpening(ReadStart(file, kChecksumAt));
}

CacheFile ReadCacheFile(const fs::path& file) {
  std::error_code error;
  if (fs::exists(file, error) && !fs::is_regular_file(file, error))
    Refuse("{} is not a plain file", file.string());
  const size_t size = fs::file_size(file, error);
  if (error) Refuse("cannot read {}: {}", file.string(), error.message());
  // If the file is not an exported cache, read only its start. That is enough to refuse it, and it
  // might be gigabytes of weights.
  return DecodeCacheFile(ReadStart(file, IsCacheFile(file) ? size : kCheckedFrom), file.string());
}

CacheFile DecodeCacheFile(std::string_view contents, const std::string& name) {
  RefuseLfsPointer(contents, name);
  if (!HasOpening(contents))
    Refuse("{} is not a cache that `kvctl export` wrote, or its start is damaged", name);
  if (contents.size() < kCheckedFrom ||
      contents.substr(kChecksumAt, kChecksumDigits) != ChecksumOf(contents)) {
    Refuse("{} is damaged or cut off: its checksum is wrong; copy or export it again", name);
  }
  SafetensorsView file = ParseSafetensors(contents, name);
  const JsonFile header(file.header, "the header of " + name);
  CacheFile cache = ReadDescription(header.root()["__metadata__"]["description"].Text(), name);
  for (ExportedLayer& layer : cache.layers) TakeTables(file.tensors, cache.longest, name, layer);
  if (!file.tensors.empty())
    Refuse("{}: no setting uses the tensor {}", name, Quoted(file.tensors.begin()->first));
  return cache;
}

std::string EncodeCacheFile(const CacheFile& cache) {
  std::string header =
      fmt::format(R"({}{}","description":{}}})", kOpening, std::string(kChecksumDigits, '0'),
                  Json(WriteDescription(cache)).dump());
  std::vector<std::string_view> tensors;
  size_t end = 0;
  for (const ExportedLayer& layer : cache.layers) {
    const auto add = [&](const CodecTable& table, const FittedCodec& fitted) {
      const std::vector<float>& values = fitted.*table.values;
      const size_t bytes = values.size() * sizeof(float);
      tensors.emplace_back(reinterpret_cast<const char*>(values.data()), bytes);
      const Json entry{
          {"dtype", "F32"}, {"shape", table.shape}, {"data_offsets", {end, end + bytes}}};
      header += fmt::format(R"(,"{}":{})", TensorName(layer.shape, table.name), entry.dump());
      end += bytes;
    };
    ForEachTable(layer, add);
    const FittedCodec& keys = layer.fitted[static_cast<int>(Side::kKeys)].low;
    add(RopeTable(std::ssize(keys.rope_frequencies)), keys);
  }
  header += '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');  // The padding aligns the tensors.

  const uint64_t length = header.size();
  std::string contents(reinterpret_cast<const char*>(&length), sizeof length);
  contents.reserve(sizeof length + length + end);
  contents += header;
  for (const std::string_view tensor : tensors) contents += tensor;
  contents.replace(kChecksumAt, kChecksumDigits, ChecksumOf(contents));
  return contents;
}

}  // namespace kvlab
