#include "common/layers.h"

#include <algorithm>

namespace kvlab {
namespace {

const std::optional<Quantizer>& SideOf(const LayerRule& rule, Side side) {
  return side == Side::kKeys ? rule.keys : rule.values;
}

}  // namespace

const Quantizer& QuantizerAt(const Arm& arm, Side side, int layer) {
  for (const LayerRule& rule : arm.layers) {
    const std::optional<Quantizer>& quantizer = SideOf(rule, side);
    if (quantizer && std::ranges::count(rule.at, layer) > 0) return *quantizer;
  }
  return arm.side(side);
}

std::vector<const Quantizer*> QuantizersOf(const Arm& arm, Side side) {
  std::vector<const Quantizer*> quantizers{&arm.side(side)};
  for (const LayerRule& rule : arm.layers) {
    if (const std::optional<Quantizer>& other = SideOf(rule, side)) quantizers.push_back(&*other);
  }
  return quantizers;
}

std::vector<const Codec*> CodecsOf(const Arm& arm) {
  std::vector<const Codec*> codecs;
  for (const Side side : {Side::kKeys, Side::kValues}) {
    for (const Quantizer* quantizer : QuantizersOf(arm, side)) {
      codecs.insert(codecs.end(), {&quantizer->codec, &quantizer->keep.high});
    }
  }
  return codecs;
}

Experiment ResolveLayers(Experiment experiment, const std::vector<int>& /*cache_layers*/) {
  return experiment;
}

}  // namespace kvlab
