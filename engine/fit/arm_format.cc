#include "engine/fit/arm_format.h"

#include <numeric>

#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"

namespace kvlab {
namespace {

CacheFormat UnfittedFormat(const Arm& arm, int layer) {
  return {{QuantizerAt(arm, Side::kKeys, layer), QuantizerAt(arm, Side::kValues, layer)},
          EvictionAt(arm, layer)};
}

}  // namespace

CacheFormat FormatOf(const Arm& arm, const std::vector<Table>& tables, JobScripts& scripts,
                     const LayerView& layer) {
  const int index = layer.index();
  CacheFormat format = UnfittedFormat(arm, index);
  const auto find = [&](Side side, bool high) {
    const CodecUse use = UseOf(arm, side, high, index);
    FittedCodec fitted = FindFitted(use, layer.config, index, tables);
    // kvlab tests whether a Python quantizer's output for a block of `block` tokens depends on
    // later tokens. The high-precision quantizer must store each token as it arrives, so its blocks
    // have one token.
    const int64_t block = high ? 1 : QuantizerAt(arm, side, index).keep.block;
    if (use.codec.scripted()) fitted.script = scripts.Bind(layer, use, block, tables);
    const std::span<const float> frequencies = layer.projections.rope_frequencies;
    if (side == Side::kKeys) fitted.rope_frequencies.assign(frequencies.begin(), frequencies.end());
    return fitted;
  };
  for (const Side side : {Side::kKeys, Side::kValues})
    format.fitted.push_back({find(side, false), find(side, true)});
  format.span = HeldSpan({layer.sequence.context, layer.sequence.length}, format.eviction,
                         CachesOf(layer.config), CacheOf(layer.config, index));
  if (format.eviction) format.score_by_script = scripts.BindScorer(layer, format.eviction->scorer);
  return format;
}

int64_t ArmCacheBytes(const AttentionShape& shape, const Arm& arm, int layer, bool borrowed) {
  return LayerCache::BytesToCompress(shape, UnfittedFormat(arm, layer), borrowed);
}

int64_t CodedTogether(const Arm& arm, int layer) {
  int64_t tokens = 1;
  for (const Quantizer& quantizer : UnfittedFormat(arm, layer).quantizers) {
    for (const Codec* codec : {&quantizer.codec, &quantizer.keep.high}) {
      if (codec->scripted() || codec->ledger != KeyGrouping::kNone) return 0;
    }
    if (quantizer.keep.attended > 0) return 0;
    tokens = std::lcm(tokens, quantizer.keep.block);
  }
  return tokens < kMostCodedTogether ? tokens : 0;
}

}  // namespace kvlab
