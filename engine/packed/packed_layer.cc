#include "engine/packed/packed_layer.h"

#include "engine/cache/attention_shape.h"

namespace kvlab {
namespace {

// Views `data` as a contiguous array of the shape of `like`.
Heads ShapedLike(const Heads& like, float* data, Type type) {
  const int64_t width = int64_t{like.heads} * like.dim;
  return AsHeads({data, type, like.tokens, width, width}, like.heads);
}

// Returns the range of tokens that `part` selects for at least one of `queries`.
TokenRange ReadBy(const TokenRange& queries, const WindowPart& part) {
  if (part.inside && part.window.recent == 0 && part.window.block == 1) return {};
  return {part.Seen(queries.begin).begin, part.Seen(queries.end - 1).end};
}

}  // namespace

PackedLayer::PackedLayer(Backend& backend, const PackedScratch& scratch, const LayerFormat& format)
    : backend_(backend),
      scratch_(scratch),
      format_(format),
      keys_(backend, format, Side::kKeys),
      values_(backend, format, Side::kValues) {}

Heads PackedLayer::Room(float* data, Type type, int64_t tokens) const {
  const CacheShape& shape = format_.shape;
  return AsStackedHeads({data, type, tokens * shape.heads, shape.key_dim, shape.key_dim},
                        shape.heads);
}

void PackedLayer::Append(const Heads& keys, const Heads& values) {
  Trim();
  const TokenRange added{length(), length() + keys.tokens};
  keys_.Reserve(added);
  values_.Reserve(added);
  const Heads room = Room(scratch_.keys, Type::kF32, scratch_.stretch);
  keys_.Append(added.begin, keys, room);
  values_.Append(added.begin, values, room);
  queries_ = added;
}

void PackedLayer::Trim() {
  if (length() == 0) return;
  queries_.begin = length() - 1;
  keys_.Trim(queries_);
  values_.Trim(queries_);
}

double PackedLayer::TokenBytes() const {
  return length() == 0 ? 0 : keys_.TokenBytes(queries_) + values_.TokenBytes(queries_);
}

// Whether to attend straight from the packed bits, one query at a time, instead of decoding the
// tokens once for all queries. Decoding takes a matrix product for each vector, so the larger the
// heads, the more queries it needs to pay off. A GPU's direct kernel rounds to bf16, so it is not
// used for a model in fp32.
bool PackedLayer::GoesDirectly(const Heads& queries) const {
  return queries.tokens <= 1 + queries.dim / 16 && !keys_.format().before_rope &&
         (queries.type == Type::kBf16 || !backend_.traits().discrete);
}

void PackedLayer::Attend(const Heads& queries, float scale, const float* sinks,
                         const Heads& out) const {
  const int64_t origin = length() - queries.tokens;
  const int64_t every = format_.eviction ? format_.eviction->every : INT64_MAX;
  const int64_t stretch = scratch_.stretch - scratch_.stretch % format_.alignment;
  for (int64_t first = origin, count = 0; first < length(); first += count) {
    // Take the queries in pieces that end at each eviction, so that a piece's queries all lack the
    // same evicted tokens.
    count = std::min({length() - first, scratch_.piece, every - first % every});
    const Heads given = queries.Tokens(first - origin, count);
    const Heads piece = ShapedLike(given, scratch_.queries, backend_.traits().type);
    const Heads sums = ShapedLike(given, scratch_.out, Type::kF32);
    backend_.Convert(given, scale / AttentionScale(given.dim), piece);
    // Start the running softmax as if it had already attended to one token, whose score is the
    // head's sink logit and whose value is zero.
    auto* logits = sinks != nullptr ? const_cast<float*>(sinks) : scratch_.no_sinks;
    backend_.Convert(AsHeads({logits, Type::kF32, count, given.heads, 0}), 1,
                     AsHeads({scratch_.log_sum, Type::kF32, count, given.heads, given.heads}));
    backend_.Zero(sums.data, count * sums.token_stride * SizeOf(sums.type));
    if (GoesDirectly(piece)) {
      for (int64_t row = 0; row < count; ++row) AttendDirectly(piece, first, row);
    } else {
      for (const TokenRange& visible : format_.Visible(first, first + count)) {
        const TokenRange aligned{visible.begin - visible.begin % format_.alignment, visible.end};
        for (const TokenRange& tokens : Tiles(aligned, stretch))
          AttendDecoded(piece, first, tokens.Within(visible));
      }
    }
    backend_.Convert(sums, 1, out.Tokens(first - origin, count));
  }
}

void PackedLayer::AttendDirectly(const Heads& queries, int64_t first, int64_t row) const {
  const int64_t query = first + row;
  PackedAttentionCall call{.queries = queries.Tokens(row, 1),
                           .out = scratch_.out + row * queries.token_stride,
                           .log_sum = scratch_.log_sum + row * queries.heads};
  // Returns the copy (high or low precision) from which the query reads the call's first token. It
  // also shortens the call to the tokens that are read from that same copy.
  const auto copy_of = [&](const PackedPart& part) {
    const int64_t token = call.tokens.begin;
    const int64_t sinks = part.format().sinks;
    const int64_t recent = part.format().window.First(query);
    if (token < recent) call.tokens.end = std::min(call.tokens.end, token < sinks ? sinks : recent);
    return part.Copy(/*high=*/token < sinks || token >= recent);
  };
  for (const TokenRange& visible : format_.Visible(query, query + 1)) {
    for (int64_t token = visible.begin; token < visible.end; token = call.tokens.end) {
      call.tokens = {token, visible.end};
      call.keys = copy_of(keys_);
      call.values = copy_of(values_);
      backend_.AttendPacked(call);
    }
  }
}

void PackedLayer::AttendDecoded(const Heads& queries, int64_t first,
                                const TokenRange& tokens) const {
  // The AttentionCall below counts positions from `base`. Since `base` is a multiple of each
  // window's block size, the blocks still start at the same tokens.
  const int64_t base = tokens.begin - tokens.begin % format_.alignment;
  const TokenRange readers =
      TokenRange{first, first + queries.tokens}.Within({tokens.begin, INT64_MAX});
  const int64_t row = readers.begin - first;
  AttentionCall call{.queries = queries.Tokens(row, readers.size()),
                     .first_query = readers.begin - base,
                     .keys = Room(scratch_.keys, queries.type, scratch_.stretch),
                     .values = Room(scratch_.values, queries.type, scratch_.stretch),
                     .log_sum = scratch_.part_log_sum};
  call.out = ShapedLike(call.queries, scratch_.part, queries.type);
  for (const bool recent_keys : {false, true}) {
    for (const bool recent_values : {false, true}) {
      const WindowPart keys{keys_.format().window, recent_keys};
      const WindowPart values{values_.format().window, recent_values};
      const TokenRange read = tokens.Within(ReadBy(readers, keys)).Within(ReadBy(readers, values));
      if (read.size() == 0) continue;
      keys_.Decode(recent_keys, read, call.keys.Tokens(read.begin - base, read.size()));
      values_.Decode(recent_values, read, call.values.Tokens(read.begin - base, read.size()));
      call.mask = {keys, values, {read.begin - base, read.end - base}, format_.shape.window};
      backend_.Attend(call);
      // Attend() can merge into its own output (AttentionCall::merge), but that output may be bf16,
      // which would round away small contributions. MergeAttention() accumulates in fp32.
      backend_.MergeAttention(call.out, call.log_sum, scratch_.out + row * queries.token_stride,
                              scratch_.log_sum + row * queries.heads);
    }
  }
}

}  // namespace kvlab
