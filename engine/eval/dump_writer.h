#pragma once

#include <string>
#include <vector>

#include "common/job/dump.h"
#include "common/job/job.h"
#include "engine/blocks/attention.h"

namespace kvlab {

// The device memory that a dump takes before its arm needs any.
struct DumpRoom {
  DumpRoom(Arena& arena, const AttentionShape& shape);

  Matrix rows;       // [tile, head_dim], fp32.
  double* received;  // [kv_heads, span]
};

// Writes the arrays of docs/commands.md as a pass comes to them.
class DumpWriter {
 public:
  // Announces the files, and writes the tokens.
  DumpWriter(const DumpJob& job, const PassShape& pass, DumpSink& sink);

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

  DumpSink& sink_;
  std::vector<DumpFile> files_;
  std::vector<std::string> headers_;
};

}  // namespace kvlab
