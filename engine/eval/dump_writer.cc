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
    const AttentionShape shape = pass.At(layer, pass.longest());
    const std::vector<int64_t> keys{shape.kv_heads, shape.length, shape.width(Side::kKeys)};
    const std::vector<int64_t> values{shape.kv_heads, shape.length, shape.width(Side::kValues)};
    const auto declare = [&](std::string_view name, const std::vector<int64_t>& sizes) {
      Declare(PathOf(layer, name), kNpyFloat32, sizes);
    };
    declare("queries", {shape.heads, shape.length, shape.head_dim});
    declare("keys", keys);
    declare("values", values);
    declare("w_o", {shape.hidden, int64_t{shape.heads} * shape.head_dim});
    declare("received", {shape.kv_heads, shape.length});
    if (shape.window > 0) Declare(PathOf(layer, "window"), kNpyInt32, {1});
    if (pass.config.attention(layer).sinks) declare("sinks", {shape.heads});
    if (!job.decoded) continue;
    declare("decoded_keys", keys);
    declare("decoded_values", values);
    if (EvictionAt(job.pass.arm, layer) &&
        IsEvictable(CacheOf(pass.config, layer), CachesOf(pass.config), pass.length))
      declare("dropped", {shape.kv_heads, shape.length});
  }
  sink_.Begin(files_);
  for (int file = 0; file < std::ssize(files_); ++file) sink_.Write(file, 0, headers_[file]);
  Write(0, 0, std::as_bytes(std::span(job.pass.span.tokens)));
}

void DumpWriter::WriteExact(const LayerView& layer) {
  Backend& backend = layer.backend();
  const AttentionShape& shape = layer.shape();
  const auto room = LayOut<DumpRoom>(layer.scratch, shape);
  const TokenRange span{0, shape.length};
  for (const TokenRange& tile : Tiles(span, shape.tile)) {
    const Heads queries = layer.projections.Queries(tile).vectors;
    for (int head = 0; head < queries.heads; ++head) {
      const Matrix rows = ConvertInto(backend, queries.Head(head), room.rows);
      WriteRows(backend, Find(layer, "queries"), head * shape.length + tile.begin, rows);
    }
    layer.device().keep_alive();
  }
  for (const Side side : {Side::kKeys, Side::kValues})
    WriteCache(layer, Find(layer, SideName(side)), layer.cache.part(side).vectors, span);
  WriteRows(backend, Find(layer, "w_o"), 0, layer.output_weight);
  const std::vector<double> sums =
      layer.cache.AttentionReceived(layer.projections, span, room.received);
  const std::vector<float> received(sums.begin(), sums.end());
  Write(Find(layer, "received"), 0, std::as_bytes(std::span(received)));
  if (const auto window = static_cast<int32_t>(std::min<int64_t>(shape.window, INT32_MAX));
      window > 0) {
    Write(Find(layer, "window"), 0, std::as_bytes(std::span(&window, 1)));
  }
  if (layer.projections.sinks != nullptr) {
    const std::vector<float> sinks = DownloadAll(backend, layer.projections.sinks, shape.heads);
    Write(Find(layer, "sinks"), 0, std::as_bytes(std::span(sinks)));
  }
}

void DumpWriter::WriteDecoded(const LayerView& layer) {
  const int64_t length = layer.shape().length;
  for (const Side side : {Side::kKeys, Side::kValues}) {
    const int file = Find(layer, side == Side::kKeys ? "decoded_keys" : "decoded_values");
    for (const auto& [copy, tokens] : layer.cache.part(side).Copies())
      WriteCache(layer, file, copy, tokens.Seen(length - 1));
  }
  if (layer.cache.dropped() == nullptr) return;
  const std::vector<int32_t> dropped_at =
      DownloadAll(layer.backend(), layer.cache.dropped(), layer.shape().kv_heads * length);
  std::vector<float> dropped(dropped_at.size());
  std::ranges::transform(dropped_at, dropped.begin(),
                         [](int32_t at) { return at != kNeverDropped; });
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

int DumpWriter::Find(const LayerView& layer, std::string_view name) const {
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

void DumpWriter::WriteCache(const LayerView& layer, int file, const Heads& copy,
                            const TokenRange& tokens) {
  for (int head = 0; head < copy.heads; ++head) {
    WriteRows(layer.backend(), file, head * copy.tokens + tokens.begin,
              HeadRows(copy, head, tokens));
    layer.device().keep_alive();
  }
}

}  // namespace kvlab
