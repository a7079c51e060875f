#pragma once

#include <map>
#include <span>

#include "engine/backend/backend.h"

namespace kvlab {

// Owns the pages that hold one sequence's keys or values in one layer, at one precision (see
// PackedPart). Pages never move, so the store grows without copying any tokens.
class PagedStore {
 public:
  // `format` must have every member set except `pages`.
  PagedStore(Backend& backend, const PackedPages& format) : backend_(&backend), view_(format) {}

  const PackedPages& view() const { return view_; }
  // Returns the bytes that this many tokens take in the pages.
  double BytesOf(int64_t tokens) const { return view_.Bytes(tokens); }
  // Returns the bytes of all pages, and of the table of their addresses.
  int64_t allocated() const;

  // Adds any pages that `tokens` lack, filled with zeros.
  void Reserve(const TokenRange& tokens);
  // Frees each page that lies wholly before the token `end` and has no token of `held`. The ranges
  // in `held` must be in ascending order.
  void Trim(std::span<const TokenRange> held, int64_t end);

 private:
  int64_t page_bytes() const { return static_cast<int64_t>(BytesOf(view_.page_tokens)); }

  Backend* backend_;
  PackedPages view_;
  std::map<int64_t, Buffer> pages_;
  Buffer table_;  // [table_size_]: each page's address.
  int64_t table_size_ = 0;
};

}  // namespace kvlab
