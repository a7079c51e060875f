#include "engine/cache/cache_coder.h"

namespace kvlab {
namespace {

// Whether `codec` can quantize several KV heads at once. It cannot if it uses a backend operation
// that takes the tables or state of a single head.
bool TakesManyHeads(const Codec& codec) {
  return codec.packed() || (codec.ledger == KeyGrouping::kNone &&
                            (codec.basis == Basis::kNone || codec.basis == Basis::kHadamard) &&
                            codec.grid != kScaledFp8Grid);
}

// Returns how many KV heads to quantize in one step: all if possible, for fewer GPU launches.
int HeadsAtATime(const AttentionShape& shape, const Quantizer& quantizer) {
  return TakesManyHeads(quantizer.codec) && TakesManyHeads(quantizer.keep.high) ? shape.kv_heads
                                                                                : 1;
}

}  // namespace

int64_t TokensAtATime(const AttentionShape& shape, const Codec& codec, int heads) {
  const int64_t unit = codec.block();
  // A step's scratch grows with its heads. Sharing head_tile() among at most four of them keeps
  // that scratch small, and still takes few steps in a model with many heads.
  const int64_t wanted = shape.head_tile() / std::min(heads, 4);
  return std::min(shape.length, std::max(wanted / unit * unit, unit));
}

CacheCoder::CacheCoder(Arena& arena, const AttentionShape& shape, int dim,
                       const Quantizer& quantizer)
    : heads_(HeadsAtATime(shape, quantizer)),
      from_stored_(quantizer.keep.demote == Demote::kStored),
      same_kind_of_basis_(SameKindOfBasis(quantizer.keep.high, quantizer.codec, dim)),
      tokens_(TokensAtATime(shape, quantizer.codec, heads_)),
      room_(arena.TakeMatrix(Type::kF32, heads_ * tokens_, dim)),
      stored_(arena.TakeMatrix(Type::kF32, from_stored_ ? room_.rows : 0, dim)),
      low_(arena, quantizer.codec, tokens_, heads_, dim, shape.width(Side::kKeys)),
      high_(arena, quantizer.keep.high, tokens_, heads_, dim, shape.width(Side::kKeys)),
      sums_(arena.Take<double>(2)) {}

CodingOutcome CacheCoder::Run(const DeviceContext& device, const FittedQuantizer& fitted,
                              const CodingViews& views) {
  Backend& backend = device.backend;
  const bool shared_basis = same_kind_of_basis_ && fitted.low.basis == fitted.high.basis;
  const Heads& source = views.source;
  const PartSource read_keys = PartReader(backend, views.keys);
  const PartSource read_source = PartReader(backend, source);
  const PartSource read_stored = [&](std::span<float> x) {
    ForEachTile(device, fitted, views, [&](int head, const TokenRange& tile) {
      const Heads stored = CodeHigh(backend, views, head, tile, shared_basis).x;
      for (int i = 0; i < heads_; ++i) {
        DownloadFloats(backend, stored.Head(i),
                       x.subspan(((head + i) * source.tokens + tile.begin) * source.dim));
      }
    });
  };
  const bool makes_high = views.high || from_stored_;
  if (fitted.high.script && makes_high)
    high_.Adopt(fitted.high.script(read_source, read_keys), source.tokens);
  if (fitted.low.script)
    low_.Adopt(fitted.low.script(from_stored_ ? read_stored : read_source, read_keys),
               source.tokens);

  low_.Reset(backend);
  high_.Reset(backend);
  backend.Zero(sums_, 2 * sizeof(double));
  ForEachTile(device, fitted, views, [&](int head, const TokenRange& tile) {
    CodingStep step = CodeHigh(backend, views, head, tile, shared_basis);
    const TokenRange counted = tile.Within({views.first_counted, tile.end});
    if (counted.size() == 0) step.out = Part(views.low, head, tile);
    low_.Code(backend, step);
    if (counted.size() == 0) return;
    // The error is measured in fp32, and before `source` may be overwritten.
    backend.AddSquaredError(Part(source, head, counted),
                            step.out.Tokens(counted.begin - tile.begin, counted.size()), sums_);
    backend.Convert(step.out, 1, Part(views.low, head, tile));
  });
  CodingOutcome outcome{.low_bits = low_.Bits(), .high_bits = makes_high ? high_.Bits() : 0};
  if (views.first_counted >= source.tokens) return outcome;
  const std::vector<double> sums = DownloadAll(backend, sums_, 2);
  outcome.error = {sums[0], sums[1]};
  outcome.clamped = low_.Clamped(backend) || high_.Clamped(backend);
  return outcome;
}

void CacheCoder::ForEachTile(const DeviceContext& device, const FittedQuantizer& fitted,
                             const CodingViews& views, const TileStep& step) {
  for (int head = 0; head < views.source.heads; head += heads_) {
    low_.BeginHead(device.backend, fitted.low, head, views.origin);
    high_.BeginHead(device.backend, fitted.high, head, views.origin);
    for (const TokenRange& tile : Tiles({0, views.source.tokens}, tokens_)) {
      step(head, tile);
      device.keep_alive();
    }
  }
}

CodingStep CacheCoder::CodeHigh(Backend& backend, const CodingViews& views, int head,
                                const TokenRange& tile, bool shared_basis) const {
  const Matrix room = room_.Rows(0, heads_ * tile.size());
  CodingStep low{.x = Part(views.source, head, tile),
                 .out = AsStackedHeads(room, heads_),
                 .room = room,
                 .keys = HeadRows(views.keys, head, tile),
                 .first_position = tile.begin};
  CodingStep high = low;
  if (from_stored_) {
    // If both quantizers use the same basis, stay in it between them. The outputs of `high_` often
    // lie exactly halfway between two levels of `low_`, and rotating out and back in would tip them
    // to either side at random.
    high.out = low.x = AsStackedHeads(stored_.Rows(0, room.rows), heads_);
    high.crossings.leave = low.crossings.enter = !shared_basis;
    high_.Code(backend, high);
    if (views.high)
      high_.Copy(backend, {low.x, Part(*views.high, head, tile), room, {.leave = shared_basis}});
  } else if (views.high) {
    high.out = Part(*views.high, head, tile);
    high_.Code(backend, high);
  }
  return low;
}

}  // namespace kvlab
