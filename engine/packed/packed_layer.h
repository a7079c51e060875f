#pragma once

#include "engine/exported/running_memory.h"
#include "engine/packed/packed_part.h"

namespace kvlab {

// One sequence's packed cache in one layer. A query reads each token at the same precision as it
// would in a LayerCache, however the tokens were divided among calls to Append().
class PackedLayer {
 public:
  PackedLayer(Backend& backend, const PackedScratch& scratch, const LayerFormat& format);

  int64_t length() const { return queries_.end; }
  // How many of the latest tokens Attend() can still take queries for.
  int64_t attendable() const { return queries_.size(); }

  // Calls Trim(), and adds tokens. If memory runs out, it adds none.
  void Append(const Heads& keys, const Heads& values);
  // `queries` are those of the latest tokens. `sinks` is null, or has one logit for each query
  // head, which joins that head's softmax as an extra token whose value is zero.
  void Attend(const Heads& queries, float scale, const float* sinks, const Heads& out) const;
  // Frees whatever neither the last token's query nor a later one can read.
  void Trim();

  double TokenBytes() const;
  int64_t PageBytes() const { return keys_.PageBytes() + values_.PageBytes(); }

 private:
  // Both methods merge attention into the scratch's `out` and `log_sum`. AttendDirectly() handles
  // the query in `row` of `queries`, straight from the packed bits. AttendDecoded() first decodes
  // `tokens` into the scratch, which costs more but is done only once for all the queries. `first`
  // is the position of the first of `queries`.
  void AttendDirectly(const Heads& queries, int64_t first, int64_t row) const;
  void AttendDecoded(const Heads& queries, int64_t first, const TokenRange& tokens) const;
  bool GoesDirectly(const Heads& queries) const;

  // Views `data` as the keys or values of `tokens` tokens, with each head contiguous.
  Heads Room(float* data, Type type, int64_t tokens) const;

  Backend& backend_;
  const PackedScratch& scratch_;
  const LayerFormat& format_;
  PackedPart keys_;
  PackedPart values_;
  TokenRange queries_;  // The positions of the queries that can attend.
};

}  // namespace kvlab
