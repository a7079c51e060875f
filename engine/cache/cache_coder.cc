#include "engine/cache/cache_coder.h"

#include "engine/blocks/attention.h"

namespace kvlab {
namespace {

Matrix RowsOfHead(const Heads& cache, int head, const TokenRange& tile) {
  return cache.Head(head).Rows(tile.begin, tile.size());
}

void CopyTile(Backend& backend, const Matrix& from, const Matrix& to) {
  backend.Convert(AsHeads(from), 1, AsHeads(to));
}

}  // namespace

int64_t RowsAtATime(const AttentionShape& shape, const Codec& codec) {
  // One head's vectors are little work, so a device needs several tiles of them to be busy.
  const int64_t rows = 8 * shape.tile;
  const int64_t unit = codec.block();
  return std::min(shape.length, std::max(rows / unit * unit, unit));
}

CacheCoder::CacheCoder(Arena& arena, const AttentionShape& shape, const Quantizer& quantizer)
    : from_stored_(quantizer.keep.demote == Demote::kStored),
      shared_basis_(SameBasis(quantizer.keep.high, quantizer.codec, shape.head_dim)),
      low_rows_(arena.TakeMatrix(Type::kF32, RowsAtATime(shape, quantizer.codec), shape.head_dim)),
      high_rows_(arena.TakeMatrix(Type::kF32,
                                  quantizer.keep.active() || from_stored_ ? low_rows_.rows : 0,
                                  shape.head_dim)),
      low_(arena, quantizer.codec, low_rows_.rows, shape.head_dim),
      high_(arena, quantizer.keep.high, low_rows_.rows, shape.head_dim),
      sums_(arena.Take<double>(2)) {}

CodingOutcome CacheCoder::Run(const Workspace& workspace, const FittedQuantizer& fitted,
                              const CodingViews& views) {
  Backend& backend = workspace.backend();
  const Heads& source = views.source;
  const auto read_source = [&](std::span<float> x) { DownloadCacheCopy(backend, source, x); };
  const auto read_stored = [&](std::span<float> x) {
    ForEachTile(workspace, fitted, views, [&](int head, const TokenRange& tile) {
      DownloadFloats(backend, CodeHigh(backend, views, head, tile),
                     x.subspan((head * source.tokens + tile.begin) * source.dim));
    });
  };
  const bool makes_high = views.high || from_stored_;
  if (fitted.high.script && makes_high) high_.Adopt(fitted.high.script(read_source), source.tokens);
  if (fitted.low.script) {
    low_.Adopt(from_stored_ ? fitted.low.script(read_stored) : fitted.low.script(read_source),
               source.tokens);
  }

  low_.Reset(backend);
  high_.Reset(backend);
  backend.Zero(sums_, 2 * sizeof(double));
  ForEachTile(workspace, fitted, views, [&](int head, const TokenRange& tile) {
    const Matrix low = CodeHigh(backend, views, head, tile);
    low_.Code(backend, RowsOfHead(views.keys, head, tile), tile.begin, low);
    low_.LeaveBasis(backend, low);
    if (const TokenRange part = tile.Within({views.first_counted, tile.end}); part.size() > 0) {
      backend.AddSquaredError(RowsOfHead(source, head, part),
                              low.Rows(part.begin - tile.begin, part.size()), sums_);
    }
    CopyTile(backend, low, RowsOfHead(views.low, head, tile));
  });
  const std::vector<double> sums = DownloadAll(backend, sums_, 2);
  return {{sums[0], sums[1]},
          low_.Bits(),
          makes_high ? high_.Bits() : 0,
          low_.Clamped(backend) || high_.Clamped(backend)};
}

void CacheCoder::ForEachTile(const Workspace& workspace, const FittedQuantizer& fitted,
                             const CodingViews& views, const TileStep& step) {
  for (int head = 0; head < views.source.heads; ++head) {
    low_.BeginHead(workspace.backend(), fitted.low, head);
    high_.BeginHead(workspace.backend(), fitted.high, head);
    for (const TokenRange& tile : Tiles({0, views.source.tokens}, low_rows_.rows)) {
      step(head, tile);
      workspace.KeepAlive();
    }
  }
}

Matrix CacheCoder::CodeHigh(Backend& backend, const CodingViews& views, int head,
                            const TokenRange& tile) const {
  const Matrix low = low_rows_.Rows(0, tile.size());
  CopyTile(backend, RowsOfHead(views.source, head, tile), low);
  // Leaving a shared basis between the copies would turn a stored copy's exact ties into noise.
  if (shared_basis_) low_.EnterBasis(backend, low);

  if (views.high || from_stored_) {
    const Matrix high = high_rows_.Rows(0, tile.size());
    CopyTile(backend, low, high);
    if (!shared_basis_) high_.EnterBasis(backend, high);
    high_.Code(backend, RowsOfHead(views.keys, head, tile), tile.begin, high);
    if (from_stored_ && shared_basis_) CopyTile(backend, high, low);
    high_.LeaveBasis(backend, high);
    if (from_stored_ && !shared_basis_) CopyTile(backend, high, low);
    if (views.high) CopyTile(backend, high, RowsOfHead(*views.high, head, tile));
  }

  if (!shared_basis_) low_.EnterBasis(backend, low);
  return low;
}

}  // namespace kvlab
