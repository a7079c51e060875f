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
  const int64_t wanted = shape.head_tile() / std::min(heads, 4);
  return std::min(shape.length, std::max(wanted / unit * unit, unit));
}

CacheCoder::CacheCoder(Arena& arena, const AttentionShape& shape, int dim,
                       const Quantizer& quantizer)
    : heads_(HeadsAtATime(shape, quantizer)),
      from_stored_(quantizer.keep.demote == Demote::kStored),
      shared_basis_(SameBasis(quantizer.keep.high, quantizer.codec, dim)),
      tokens_(TokensAtATime(shape, quantizer.codec, heads_)),
      low_rows_(arena.TakeMatrix(Type::kF32, heads_ * tokens_, dim)),
      high_rows_(arena.TakeMatrix(
          Type::kF32, quantizer.keep.active() || from_stored_ ? low_rows_.rows : 0, dim)),
      low_(arena, quantizer.codec, tokens_, heads_, dim, shape.width(Side::kKeys)),
      high_(arena, quantizer.keep.high, tokens_, heads_, dim, shape.width(Side::kKeys)),
      sums_(arena.Take<double>(2)) {}

CodingOutcome CacheCoder::Run(const DeviceContext& device, const FittedQuantizer& fitted,
                              const CodingViews& views) {
  Backend& backend = device.backend;
  const Heads& source = views.source;
  const PartSource read_keys = PartReader(backend, views.keys);
  const PartSource read_source = PartReader(backend, source);
  const PartSource read_stored = [&](std::span<float> x) {
    ForEachTile(device, fitted, views, [&](int head, const TokenRange& tile) {
      const Heads stored = AsStackedHeads(CodeHigh(backend, views, head, tile), heads_);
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
    const Matrix low = CodeHigh(backend, views, head, tile);
    low_.Code(backend, HeadRows(views.keys, head, tile), tile.begin, low);
    low_.LeaveBasis(backend, low);
    const Heads coded = AsStackedHeads(low, heads_);
    if (const TokenRange part = tile.Within({views.first_counted, tile.end}); part.size() > 0)
      backend.AddSquaredError(Part(source, head, part),
                              coded.Tokens(part.begin - tile.begin, part.size()), sums_);
    backend.Convert(coded, 1, Part(views.low, head, tile));
  });
  const std::vector<double> sums = DownloadAll(backend, sums_, 2);
  return {{sums[0], sums[1]},
          low_.Bits(),
          makes_high ? high_.Bits() : 0,
          low_.Clamped(backend) || high_.Clamped(backend)};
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

Matrix CacheCoder::CodeHigh(Backend& backend, const CodingViews& views, int head,
                            const TokenRange& tile) const {
  const Matrix low = low_rows_.Rows(0, heads_ * tile.size());
  backend.Convert(Part(views.source, head, tile), 1, AsStackedHeads(low, heads_));
  // `high_` quantizes the tokens that are kept precise, and `low_` the rest. If they use the same
  // basis, rotate into it only once. The outputs of `high_` often lie exactly halfway between two
  // levels of `low_`, and rotating out and back in would tip them to either side at random.
  if (shared_basis_) low_.EnterBasis(backend, low);

  if (views.high || from_stored_) {
    const Matrix high = ConvertInto(backend, low, high_rows_);
    if (!shared_basis_) high_.EnterBasis(backend, high);
    high_.Code(backend, HeadRows(views.keys, head, tile), tile.begin, high);
    if (from_stored_ && shared_basis_) ConvertInto(backend, high, low);
    high_.LeaveBasis(backend, high);
    if (from_stored_ && !shared_basis_) ConvertInto(backend, high, low);
    if (views.high) backend.Convert(AsStackedHeads(high, heads_), 1, Part(*views.high, head, tile));
  }

  if (!shared_basis_) low_.EnterBasis(backend, low);
  return low;
}

}  // namespace kvlab
