#include "engine/eval/dump_writer.h"

#include <algorithm>
#include <numeric>

#include "common/base/npy.h"
#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"

namespace kvlab {
namespace {

constexpr int64_t kElementBytes = 4;
constexpr int64_t kPieceBytes = 4 << 20;

std::string PathOf(int layer, std::string_view name) {
  return fmt::format("layer{}/{}.npy", layer, name);
}

}  // namespace

DumpRoom::DumpRoom(Arena& arena, const AttentionShape& shape)
    : rows(arena.TakeMatrix(Type::kF32, shape.tile, shape.head_dim)),
      received(arena.Take<double>(shape.kv_heads * shape.length)) {}

DumpWriter::DumpWriter(const DumpJob& job, const PassShape& pass, DumpSink& sink) : sink_(sink) {
  Declare("tokens.npy", kNpyInt32, {pass.length});
  for (const int layer : job.layers) {
    const AttentionShape shape = pass.At(layer);
    const std::vector<int64_t> cache{shape.kv_heads, shape.length, shape.head_dim};
    const auto declare = [&](std::string_view name, const std::vector<int64_t>& sizes) {
      Declare(PathOf(layer, name), kNpyFloat32, sizes);
    };
    declare("queries", {shape.heads, shape.length, shape.head_dim});
    declare("keys", cache);
    declare("values", cache);
    declare("w_o", {shape.hidden, int64_t{shape.heads} * shape.head_dim});
    declare("received", {shape.kv_heads, shape.length});
    if (pass.config.attention(layer).window > 0) Declare(PathOf(layer, "window"), kNpyInt32, {1});
    if (pass.config.attention(layer).sinks) declare("sinks", {shape.heads});
    if (!job.decoded) continue;
    declare("decoded_keys", cache);
    declare("decoded_values", cache);
    if (EvictionAt(job.pass.arm, layer) &&
        IsEvictable(CacheOf(pass.config, layer), CachesOf(pass.config), pass.length))
      declare("dropped", {shape.kv_heads, shape.length});
  }
  sink_.Begin(files_);
  for (int file = 0; file < std::ssize(files_); ++file) sink_.Write(file, 0, headers_[file]);
  Write(0, 0, std::as_bytes(std::span(job.pass.span.tokens)));
}

void DumpWriter::WriteExact(AttentionLayer& layer) {
  Backend& backend = layer.workspace().backend();
  const AttentionShape shape = layer.shape();
  const auto room = LayOut<DumpRoom>(layer.workspace().job_arena(), shape);
  const TokenRange span{0, shape.length};
  for (const TokenRange& tile : Tiles(span, shape.tile)) {
    const Heads queries = layer.Queries(tile);
    for (int head = 0; head < queries.heads; ++head) {
      const Matrix rows = room.rows.Rows(0, tile.size());
      backend.Convert(AsHeads(queries.Head(head)), 1, AsHeads(rows));
      WriteRows(backend, Find(layer, "queries"), head * shape.length + tile.begin, rows);
    }
    layer.workspace().KeepAlive();
  }
  const LayerCache& cache = layer.cache();
  WriteCache(layer, Find(layer, "keys"), cache.keys, span);
  WriteCache(layer, Find(layer, "values"), cache.values, span);
  WriteRows(backend, Find(layer, "w_o"), 0, layer.output().weight);
  const std::vector<double> sums =
      layer.Received({.keys = cache.keys, .recent_keys = cache.keys, .sums = room.received}, span);
  const std::vector<float> received(sums.begin(), sums.end());
  Write(Find(layer, "received"), 0, std::as_bytes(std::span(received)));
  if (const auto window = static_cast<int32_t>(std::min<int64_t>(layer.spec().window, INT32_MAX));
      window > 0) {
    Write(Find(layer, "window"), 0, std::as_bytes(std::span(&window, 1)));
  }
  if (layer.sinks() != nullptr) {
    const std::vector<float> sinks = DownloadAll(backend, layer.sinks(), shape.heads);
    Write(Find(layer, "sinks"), 0, std::as_bytes(std::span(sinks)));
  }
}

void DumpWriter::WriteDecoded(const AttentionLayer& layer) {
  const int64_t length = layer.shape().length;
  for (const Side side : {Side::kKeys, Side::kValues}) {
    const int file = Find(layer, side == Side::kKeys ? "decoded_keys" : "decoded_values");
    const std::optional<RecentCopy>& recent = layer.window(side);
    const int64_t edge = recent ? recent->window.First(length - 1) : length;
    WriteCache(layer, file, layer.cache().side(side), {0, edge});
    if (recent) WriteCache(layer, file, recent->copy, {edge, length});
  }
  if (layer.cache().dropped == nullptr) return;
  const std::vector<uint8_t> flags = DownloadAll(layer.workspace().backend(), layer.cache().dropped,
                                                 layer.shape().kv_heads * length);
  const std::vector<float> dropped(flags.begin(), flags.end());
  Write(Find(layer, "dropped"), 0, std::as_bytes(std::span(dropped)));
}

int64_t DumpWriter::bytes() const {
  int64_t bytes = 0;
  for (const DumpFile& file : files_) bytes += file.bytes;
  return bytes;
}

void DumpWriter::Declare(std::string path, std::string_view type,
                         const std::vector<int64_t>& shape) {
  const std::string& header = headers_.emplace_back(NpyHeader(type, shape));
  const int64_t bytes = std::reduce(shape.begin(), shape.end(), kElementBytes, std::multiplies());
  files_.push_back({std::move(path), std::ssize(header) + bytes});
}

int DumpWriter::Find(const AttentionLayer& layer, std::string_view name) const {
  return static_cast<int>(std::ranges::find(files_, PathOf(layer.index(), name), &DumpFile::path) -
                          files_.begin());
}

void DumpWriter::Write(int file, int64_t first, std::span<const std::byte> elements) {
  const std::string_view bytes(reinterpret_cast<const char*>(elements.data()), elements.size());
  const int64_t offset = std::ssize(headers_[file]) + first * kElementBytes;
  for (int64_t done = 0; done < std::ssize(bytes); done += kPieceBytes) {
    sink_.Write(file, offset + done, bytes.substr(done, kPieceBytes));
  }
}

void DumpWriter::WriteRows(Backend& backend, int file, int64_t first_row, const Matrix& rows) {
  const int64_t at_a_time = std::max<int64_t>(kPieceBytes / kElementBytes / rows.cols, 1);
  for (const TokenRange& part : Tiles({0, rows.rows}, at_a_time)) {
    const std::vector<float> values = DownloadFloats(backend, rows.Rows(part.begin, part.size()));
    Write(file, (first_row + part.begin) * rows.cols, std::as_bytes(std::span(values)));
  }
}

void DumpWriter::WriteCache(const AttentionLayer& layer, int file, const Heads& copy,
                            const TokenRange& tokens) {
  for (int head = 0; head < copy.heads; ++head) {
    WriteRows(layer.workspace().backend(), file, head * copy.tokens + tokens.begin,
              copy.Head(head).Rows(tokens.begin, tokens.size()));
    layer.workspace().KeepAlive();
  }
}

}  // namespace kvlab
