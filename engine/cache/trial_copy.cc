#include "engine/cache/trial_copy.h"

namespace kvlab {

TrialCopy::TrialCopy(Arena& arena, const AttentionShape& shape, const Codec& codec)
    : coder_(arena, shape, {codec}),
      decoded_(TakeCacheCopy(arena, shape)),
      exact_out_(TakeHeadRows(arena, shape, shape.heads)),
      decoded_out_(TakeHeadRows(arena, shape, shape.heads)),
      log_sum_(arena.Take<float>(shape.tile * shape.heads)) {}

void TrialCopy::Make(AttentionLayer& layer, Side side, const FittedCodec& fitted) {
  coder_.Run(layer.workspace(), {fitted}, {layer.cache().keys, layer.cache().side(side), decoded_});
}

void TrialCopy::Attend(
    AttentionLayer& layer, const TokenRange& queries,
    const std::function<void(const Matrix& exact, const Matrix& decoded)>& visit) const {
  for (const TokenRange& tile : Tiles(queries, layer.shape().tile)) {
    const Heads projected = layer.Queries(tile);
    const auto attend = [&](const Heads& values, const Matrix& room) {
      const Matrix out = room.Rows(0, tile.size());
      AttentionCall call =
          layer.BeginCall(projected, tile.begin, AsHeads(out, projected.heads), log_sum_);
      call.values = values;
      layer.workspace().backend().Attend(call);
      return out;
    };
    const Matrix exact = attend(layer.cache().values, exact_out_);
    visit(exact, attend(decoded_, decoded_out_));
    layer.workspace().KeepAlive();
  }
}

}  // namespace kvlab
