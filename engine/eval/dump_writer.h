#pragma once

#include <string>
#include <vector>

#include "common/job/dump.h"
#include "common/job/job.h"
#include "engine/blocks/layer_view.h"

namespace kvlab {

// Device scratch for dumping one layer. Compressing the layer's cache later reuses this memory.
struct DumpRoom {
  DumpRoom(Arena& arena, const AttentionShape& shape);

  Matrix rows;       // [tile, head_dim], fp32.
  double* received;  // [kv_heads, span]
};

// Writes the .npy files of `kvctl dump` while a pass runs. docs/reference/commands.md lists them.
class DumpWriter {
 public:
  // Tells `sink` the name and size of every file, and writes the headers and tokens.npy.
  DumpWriter(const DumpJob& job, const PassShape& pass, DumpSink& sink);

  // Call WriteExact() before the layer's cache is compressed, and WriteDecoded() afterwards.
  void WriteExact(const LayerView& layer);
  void WriteDecoded(const LayerView& layer);

  int64_t bytes() const;

 private:
  void Declare(std::string path, std::string_view type, const std::vector<int64_t>& shape);
  int Find(const LayerView& layer, std::string_view name) const;
  // Writes `elements` into the file's array, starting at its element `first`.
  void Write(int file, int64_t first, std::span<const std::byte> elements);
  void WriteRows(Backend& backend, int file, int64_t first_row, const Matrix& rows);
  void WriteCache(const LayerView& layer, int file, const Heads& copy, const TokenRange& tokens);

  DumpSink& sink_;
  std::vector<DumpFile> files_;
  std::vector<std::string> headers_;
};

}  // namespace kvlab
