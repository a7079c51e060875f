#include "engine/cache/cache_coder.h"

namespace kvlab {

int64_t RowsAtATime(const AttentionShape& shape, const Codec& codec) {
  // One head's share of the usual batch, `shape.tile` tokens, is too little to keep a GPU busy.
  const int64_t rows = 8 * shape.tile;
  const int64_t unit = codec.block();
  return std::min(shape.length, std::max(rows / unit * unit, unit));
}

CacheCoder::CacheCoder(Arena& arena, const AttentionShape& shape, int dim,
                       const Quantizer& quantizer)
    : from_stored_(quantizer.keep.demote == Demote::kStored),
      shared_basis_(SameBasis(quantizer.keep.high, quantizer.codec, dim)),
      low_rows_(arena.TakeMatrix(Type::kF32, RowsAtATime(shape, quantizer.codec), dim)),
      high_rows_(arena.TakeMatrix(
          Type::kF32, quantizer.keep.active() || from_stored_ ? low_rows_.rows : 0, dim)),
      low_(arena, quantizer.codec, low_rows_.rows, dim, shape.width(Side::kKeys)),
      high_(arena, quantizer.keep.high, low_rows_.rows, dim, shape.width(Side::kKeys)),
      sums_(arena.Take<double>(2)) {}

CodingOutcome CacheCoder::Run(const DeviceContext& device, const FittedQuantizer& fitted,
                              const CodingViews& views) {
  Backend& backend = device.backend;
  const Heads& source = views.source;
  const PartSource read_keys = PartReader(backend, views.keys);
  const PartSource read_source = PartReader(backend, source);
  const PartSource read_stored = [&](std::span<float> x) {
    ForEachTile(device, fitted, views, [&](int head, const TokenRange& tile) {
      DownloadFloats(backend, CodeHigh(backend, views, head, tile),
                     x.subspan((head * source.tokens + tile.begin) * source.dim));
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
    if (const TokenRange part = tile.Within({views.first_counted, tile.end}); part.size() > 0) {
      backend.AddSquaredError(HeadRows(source, head, part),
                              low.Rows(part.begin - tile.begin, part.size()), sums_);
    }
    ConvertInto(backend, low, HeadRows(views.low, head, tile));
  });
  const std::vector<double> sums = DownloadAll(backend, sums_, 2);
  return {{sums[0], sums[1]},
          low_.Bits(),
          makes_high ? high_.Bits() : 0,
          low_.Clamped(backend) || high_.Clamped(backend)};
}

void CacheCoder::ForEachTile(const DeviceContext& device, const FittedQuantizer& fitted,
                             const CodingViews& views, const TileStep& step) {
  for (int head = 0; head < views.source.heads; ++head) {
    low_.BeginHead(device.backend, fitted.low, head, views.origin);
    high_.BeginHead(device.backend, fitted.high, head, views.origin);
    for (const TokenRange& tile : Tiles({0, views.source.tokens}, low_rows_.rows)) {
      step(head, tile);
      device.keep_alive();
    }
  }
}

Matrix CacheCoder::CodeHigh(Backend& backend, const CodingViews& views, int head,
                            const TokenRange& tile) const {
  const Matrix low = ConvertInto(backend, HeadRows(views.source, head, tile), low_rows_);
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
    if (views.high) ConvertInto(backend, high, HeadRows(*views.high, head, tile));
  }

  if (!shared_basis_) low_.EnterBasis(backend, low);
  return low;
}

}  // namespace kvlab
