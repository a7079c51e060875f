#pragma once

#include <string>
#include <vector>

#include "common/dump.h"
#include "common/job.h"
#include "worker/model/attention_layer.h"

namespace kvlab {

// The device memory that a dump takes beside its arm's.
struct DumpRoom {
  DumpRoom(Arena& arena, const PassShape& shape);

  Matrix rows;       // [tile, head_dim], fp32.
  double* received;  // [kv_heads, span]
};

// Writes the arrays of docs/data.md as a pass comes to them.
class DumpWriter {
 public:
  // Announces the files, and writes the tokens.
  DumpWriter(const DumpJob& job, const PassShape& shape, const DumpRoom& room, DumpSink& sink);

  // Before and after the arm has coded the layer's cache.
  void WriteExact(AttentionLayer& layer);
  void WriteDecoded(const AttentionLayer& layer);

  int64_t bytes() const;

 private:
  void Declare(std::string path, std::string_view type, const std::vector<int64_t>& shape);
  int Find(const AttentionLayer& layer, std::string_view name) const;
  // From the array's element `first` on.
  void Write(int file, int64_t first, std::span<const std::byte> elements);
  void WriteRows(Backend& backend, int file, int64_t first_row, const Matrix& rows);
  // Those tokens of each head of a copy of the cache.
  void WriteCache(const AttentionLayer& layer, int file, const Heads& copy,
                  const TokenRange& tokens);

  DumpRoom room_;
  DumpSink& sink_;
  std::vector<DumpFile> files_;
  std::vector<std::string> headers_;
};

}  // namespace kvlab
