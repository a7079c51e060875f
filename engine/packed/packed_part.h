#pragma once

#include <vector>

#include "engine/packed/layer_format.h"
#include "engine/packed/paged_store.h"

namespace kvlab {

// One sequence's keys, or its values, in one layer. A new token is stored in the high-precision
// copy, if the format has one. It is quantized into the low-precision copy when it leaves the
// window of recent tokens.
//
// Where a method takes `queries`, those are the positions of the queries that may still attend.
// That range ends at the sequence's length, and always includes the last token.
class PackedPart {
 public:
  PackedPart(Backend& backend, const LayerFormat& layer, Side side);

  // Allocates what Append() needs to add the tokens `added`. It changes no token.
  void Reserve(const TokenRange& added);
  // Packs `vectors` as the tokens from `first` on. `room` is fp32 scratch with the same heads and
  // head size, for at least LayerFormat::alignment tokens.
  void Append(int64_t first, const Heads& vectors, const Heads& room);
  void Trim(const TokenRange& queries);

  const PartFormat& format() const { return format_; }
  const PackedPages& Copy(bool high) const { return stores_[high ? kHigh : kLow].view(); }
  // Decodes `tokens` into `out`. If they are `inside` a query's window, all come from the
  // high-precision copy. Otherwise only the sinks do.
  void Decode(bool inside, const TokenRange& tokens, const Heads& out) const;

  // TokenBytes() counts the bytes of the stored tokens that `queries` still need. PageBytes()
  // counts those of all the allocated pages.
  double TokenBytes(const TokenRange& queries) const;
  int64_t PageBytes() const;

 private:
  enum Store { kLow, kHigh, kOriginal };

  // Returns LayerFormat::Visible(), widened to whole blocks of tokens that are quantized together.
  std::array<TokenRange, 2> Needed(const TokenRange& queries) const;
  // Returns the tokens that have a low-precision copy once `length` tokens have been appended.
  TokenRange Demoted(int64_t length) const;
  std::vector<TokenRange> Held(size_t store, const TokenRange& queries) const;
  // Returns the tokens whose low copies are made when the tokens `added` are appended.
  std::array<TokenRange, 2> Leaving(const TokenRange& added) const;

  Backend& backend_;
  const LayerFormat& layer_;
  const PartFormat& format_;
  std::vector<PagedStore> stores_;  // Indexed by Store. The last is the source of kLow's tokens.
};

}  // namespace kvlab
