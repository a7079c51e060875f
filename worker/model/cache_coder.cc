#include "worker/model/cache_coder.h"

namespace kvlab {
namespace {

int64_t RowsAtATime(const PassShape& shape, const Codec& codec) {
  // One head's vectors are little work, so a device needs several tiles of them to be busy.
  const int64_t rows = 8 * shape.tiles.tokens;
  const int64_t unit = codec.axis == Axis::kChannel ? codec.group : 1;
  return std::min(shape.length, std::max(rows / unit * unit, unit));
}

}  // namespace

CacheCoder::CacheCoder(Arena& arena, const PassShape& shape, const Quantizer& quantizer)
    : from_stored_(quantizer.keep.demote == Demote::kStored),
      shared_basis_(quantizer.keep.high.basis == quantizer.codec.basis),
      low_rows_(
          arena.TakeMatrix(Type::kF32, RowsAtATime(shape, quantizer.codec), shape.config.head_dim)),
      high_rows_(arena.TakeMatrix(Type::kF32,
                                  quantizer.keep.active() || from_stored_ ? low_rows_.rows : 0,
                                  shape.config.head_dim)),
      low_(arena, quantizer.codec, low_rows_.rows, shape.config.head_dim),
      high_(arena, quantizer.keep.high, low_rows_.rows, shape.config.head_dim),
      sums_(arena.Take<double>(2)) {}

SquaredSums CacheCoder::Run(const Workspace& workspace, const FittedQuantizer& fitted,
                            const CodingViews& views) {
  Backend& backend = workspace.backend();
  backend.Zero(sums_, 2 * sizeof(double));
  for (int head = 0; head < views.source.heads; ++head) {
    low_.BeginHead(backend, fitted.low, head);
    high_.BeginHead(backend, fitted.high, head);
    for (const TokenRange& tile : Tiles({0, views.source.tokens}, low_rows_.rows)) {
      CodeTile(backend, views, head, tile);
      workspace.KeepAlive();
    }
  }
  const std::vector<double> sums = DownloadAll(backend, sums_, 2);
  return {sums[0], sums[1]};
}

void CacheCoder::CodeTile(Backend& backend, const CodingViews& views, int head,
                          const TokenRange& tile) const {
  const auto part = [&](const Heads& cache) {
    return cache.Head(head).Rows(tile.begin, tile.size());
  };
  const auto copy = [&](const Matrix& from, const Matrix& to) {
    backend.Convert(AsHeads(from), 1, AsHeads(to));
  };
  const Matrix low = low_rows_.Rows(0, tile.size());
  copy(part(views.source), low);
  // Leaving a shared basis between the copies would turn a stored copy's exact ties into noise.
  if (shared_basis_) low_.EnterBasis(backend, low);

  if (views.high || from_stored_) {
    const Matrix high = high_rows_.Rows(0, tile.size());
    copy(low, high);
    if (!shared_basis_) high_.EnterBasis(backend, high);
    high_.Code(backend, part(views.keys), tile.begin, high);
    if (from_stored_ && shared_basis_) copy(high, low);
    high_.LeaveBasis(backend, high);
    if (from_stored_ && !shared_basis_) copy(high, low);
    if (views.high) copy(high, part(*views.high));
  }

  if (!shared_basis_) low_.EnterBasis(backend, low);
  low_.Code(backend, part(views.keys), tile.begin, low);
  low_.LeaveBasis(backend, low);
  backend.AddSquaredError(part(views.source), low, sums_);
  copy(low, part(views.low));
}

}  // namespace kvlab
