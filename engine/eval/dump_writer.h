#pragma once

#include <string>
#include <vector>

#include "common/job/dump.h"
#include "common/job/job.h"
#include "engine/blocks/layer_view.h"

namespace kvlab {

// A dump's device memory. The arm's compression reuses it afterwards.
struct DumpRoom {
  DumpRoom(Arena& arena, const AttentionShape& shape);

  Matrix rows;       // [tile, head_dim], fp32.
  double* received;  // [kv_heads, span]
};

// Writes the arrays of docs/reference/commands.md as a pass comes to them.
class DumpWriter {
 public:
  // Announces the files, and writes the tokens.
  DumpWriter(const DumpJob& job, const PassShape& pass, DumpSink& sink);

  // Call these before and after the layer's cache is compressed.
  void WriteExact(const LayerView& layer);
  void WriteDecoded(const LayerView& layer);

  int64_t bytes() const;

 private:
  void Declare(std::string path, std::string_view type, const std::vector<int64_t>& shape);
  int Find(const LayerView& layer, std::string_view name) const;
  // Writes `elements` into the file's array, starting at its element `first`.
  void Write(int file, int64_t first, std::span<const std::byte> elements);
  void WriteRows(Backend& backend, int file, int64_t first_row, const Matrix& rows);
  // Writes those `tokens` of each head of `copy`.
  void WriteCache(const LayerView& layer, int file, const Heads& copy, const TokenRange& tokens);

  DumpSink& sink_;
  std::vector<DumpFile> files_;
  std::vector<std::string> headers_;
};

}  // namespace kvlab
