#include "engine/fit/apply_arm.h"

namespace kvlab {

CacheOutcome ApplyArm(const Arm& whole, const std::vector<Table>& tables, JobScripts& scripts,
                      AttentionLayer& layer, const Arena& arena) {
  const Arm arm = ArmAtLayer(whole, layer.index());
  const auto find = [&](Side side, bool high) {
    const CodecUse use = UseOf(arm, side, high, layer.index());
    FittedCodec fitted = FindFitted(use, layer.workspace().config(), layer.index(), tables);
    // A high copy is seen before its block is complete.
    const int64_t block = high ? 1 : arm.side(side).keep.block;
    if (use.codec.scripted()) fitted.script = scripts.Bind(layer, use, block, tables);
    return fitted;
  };
  return LayOut<ArmCache>(arena, layer.shape(), arm)
      .Apply(layer, {find(Side::kKeys, false), find(Side::kKeys, true)},
             {find(Side::kValues, false), find(Side::kValues, true)},
             arm.evict ? scripts.BindScorer(layer, arm.evict->scorer) : nullptr);
}

}  // namespace kvlab
