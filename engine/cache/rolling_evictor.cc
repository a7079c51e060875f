#include "engine/cache/rolling_evictor.h"

namespace kvlab {

RollingEvictor::RollingEvictor(Arena& arena, const AttentionShape& shape, const Eviction& eviction)
    : evictor_(MakeEvictor(arena, shape, eviction)), tokens_(arena.Take<int32_t>(shape.length)) {
  for (const int width : shape.widths) parts_.push_back(shape.TakePart(arena, width));
}

CacheView RollingEvictor::Gather(const CacheView& cache, const TokenLists& held,
                                 int64_t query) const {
  Backend& backend = cache.device().backend;
  std::vector<Heads> gathered = parts_;
  for (Heads& part : gathered) part.tokens = std::ssize(held.front());
  for (int head = 0; head < std::ssize(held); ++head) {
    const std::vector<int32_t>& tokens = held[head];
    const auto place = [&](int64_t token) {
      return std::ranges::lower_bound(tokens, token) - tokens.begin();
    };
    UploadAll(backend, tokens, tokens_);
    for (size_t i = 0; i < gathered.size(); ++i) {
      for (const auto& [copy, read] : cache.parts()[i].Copies()) {
        const TokenRange rows{place(read.Seen(query).begin), place(read.Seen(query).end)};
        if (rows.size() > 0)
          backend.GatherRows(copy.Head(head), tokens_ + rows.begin,
                             HeadRows(gathered[i], head, rows));
      }
    }
  }
  return cache.Of(gathered);
}

std::vector<int32_t> RollingEvictor::Run(const CacheView& cache, const Projections& projections,
                                         const RollingEviction& schedule) const {
  const int64_t length = cache.size();
  TokenLists held(cache.shape().kv_heads);
  std::vector<int32_t> dropped_at(held.size() * length, kNeverDropped);
  for (int64_t seen = schedule.every; seen < length; seen += schedule.every) {
    for (std::vector<int32_t>& tokens : held) {
      for (int64_t token = seen - schedule.every; token < seen; ++token)
        tokens.push_back(static_cast<int32_t>(token));
    }
    const int64_t count = std::ssize(held.front());
    if (count <= schedule.Kept(seen)) continue;
    // The eviction method sees only the held tokens, numbered from 0. It asks only for the latest
    // tokens' queries, and none of those was dropped, so one offset gives their real positions.
    Projections latest = projections;
    latest.query = [&](const TokenRange& tile, bool after_rope) {
      return projections.query({tile.begin + seen - count, tile.end + seen - count}, after_rope);
    };
    const TokenLists places = evictor_(Gather(cache, held, seen - 1), latest,
                                       {count, count, 0, count - schedule.Kept(seen)}, {});
    for (size_t head = 0; head < held.size(); ++head) {
      int32_t* own = &dropped_at[head * length];
      for (const int32_t place : places[head]) own[held[head][place]] = static_cast<int32_t>(seen);
      std::erase_if(held[head], [&](int32_t token) { return own[token] != kNeverDropped; });
    }
    cache.device().keep_alive();
  }
  return dropped_at;
}

}  // namespace kvlab
