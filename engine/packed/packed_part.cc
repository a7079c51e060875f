#include "engine/packed/packed_part.h"

#include "engine/cache/attention_shape.h"

namespace kvlab {

PackedPart::PackedPart(Backend& backend, const LayerFormat& layer, Side side)
    : backend_(backend), layer_(layer), format_(layer.parts[static_cast<size_t>(side)]) {
  stores_.emplace_back(backend, format_.low);
  if (format_.high) stores_.emplace_back(backend, *format_.high);
  if (format_.original) stores_.emplace_back(backend, *format_.original);
}

std::array<TokenRange, 2> PackedPart::Needed(const TokenRange& queries) const {
  std::array<TokenRange, 2> needed = layer_.Visible(queries.begin, queries.end);
  // Only needed[1], the latest tokens, is widened to whole blocks. needed[0] holds the sinks that
  // eviction spares, so it is empty unless the layer evicts, and a layer that evicts quantizes each
  // token by itself.
  needed[1].begin -= needed[1].begin % format_.together;
  return needed;
}

TokenRange PackedPart::Demoted(int64_t length) const {
  return {format_.sinks - format_.sinks % format_.together, format_.window.First(length - 1)};
}

std::vector<TokenRange> PackedPart::Held(size_t store, const TokenRange& queries) const {
  const int64_t recent = format_.window.First(queries.begin);
  std::vector<TokenRange> held;
  for (const TokenRange& needed : Needed(queries)) {
    if (store == kLow) held.push_back(needed.Within(Demoted(queries.end)));
    if (store == kHigh) held.push_back(needed.Within({0, std::min(format_.sinks, recent)}));
    if (store != kLow) held.push_back(needed.Within({recent, queries.end}));
  }
  return held;
}

std::array<TokenRange, 2> PackedPart::Leaving(const TokenRange& added) const {
  const TokenRange leaving = Demoted(added.end).Within({Demoted(added.begin).end, added.end});
  const auto [first, second] = Needed(added);
  return {first.Within(leaving), second.Within(leaving)};
}

void PackedPart::Reserve(const TokenRange& added) {
  for (size_t store = kHigh; store < stores_.size(); ++store) stores_[store].Reserve(added);
  for (const TokenRange& tokens : Leaving(added)) stores_[kLow].Reserve(tokens);
}

void PackedPart::Append(int64_t first, const Heads& vectors, const Heads& room) {
  if (stores_.size() == 1) return backend_.EncodeTokens({Copy(false), first, vectors});
  for (size_t store = kHigh; store < stores_.size(); ++store)
    backend_.EncodeTokens({stores_[store].view(), first, vectors});
  for (const TokenRange& leaving : Leaving({first, first + vectors.tokens})) {
    for (const TokenRange& tokens : Tiles(leaving, room.tokens - room.tokens % layer_.alignment)) {
      backend_.DecodeTokens({stores_.back().view(), tokens.begin, room.Tokens(0, tokens.size())});
      backend_.EncodeTokens({Copy(false), tokens.begin, room.Tokens(0, tokens.size())});
    }
  }
}

void PackedPart::Trim(const TokenRange& queries) {
  for (size_t store = 0; store < stores_.size(); ++store)
    stores_[store].Trim(Held(store, queries),
                        store == kLow ? Demoted(queries.end).end : queries.end);
}

void PackedPart::Decode(bool inside, const TokenRange& tokens, const Heads& out) const {
  const int64_t edge = inside ? tokens.end : format_.sinks;
  for (const bool high : {true, false}) {
    const TokenRange own = tokens.Within(high ? TokenRange{0, edge} : TokenRange{edge, tokens.end});
    if (own.size() > 0)
      backend_.DecodeTokens(
          {Copy(high), own.begin, out.Tokens(own.begin - tokens.begin, own.size())});
  }
}

double PackedPart::TokenBytes(const TokenRange& queries) const {
  double bytes = 0;
  for (size_t store = 0; store < stores_.size(); ++store) {
    for (const TokenRange& tokens : Held(store, queries))
      bytes += stores_[store].BytesOf(tokens.size());
  }
  return bytes;
}

int64_t PackedPart::PageBytes() const {
  int64_t bytes = 0;
  for (const PagedStore& store : stores_) bytes += store.allocated();
  return bytes;
}

}  // namespace kvlab
