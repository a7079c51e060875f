#include "client/output/layer_choices.h"

#include <fmt/format.h>

#include <array>

#include "client/output/experiment_toml.h"
#include "client/output/phrases.h"
#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"

namespace kvlab {

LayerChoices DescribeLayers(const Arm& arm, const Experiment& experiment, const CacheShapes& caches,
                            const SpanSize& span) {
  constexpr std::string_view kLetters = "KVE";
  std::array<std::vector<std::string>, kLetters.size()> settings;
  const auto label = [&](size_t kind, const std::string& text) {
    std::vector<std::string>& seen = settings[kind];
    if (std::ranges::count(seen, text) == 0) seen.push_back(text);
    return fmt::format("{}{}", kLetters[kind], std::ranges::find(seen, text) - seen.begin() + 1);
  };
  LayerChoices choices{{{"Layer", "Evicts", "Keys", "Key bits", "Values", "Value bits"}}};
  for (const CacheShape& cache : caches) {
    Row row{int64_t{cache.layer}, Cell()};
    const std::optional<Eviction>& evict = EvictionAt(arm, cache.layer);
    const SpanSize own = HeldSpan(span, evict, caches, cache);
    if (evict && (own.dropped || own.rolling))
      row.back() = label(2, EvictionToml(*evict, experiment));
    for (const Side side : {Side::kKeys, Side::kValues}) {
      const Quantizer& quantizer = QuantizerAt(arm, side, cache.layer);
      const bool known = !quantizer.scripted() && quantizer.keep.match_bits.empty();
      Quantizer format = quantizer;
      if (format.codec.packed()) format.codec.set_rate(0);
      row.emplace_back(label(static_cast<size_t>(side), QuantizerToml(format, experiment)));
      if (format.codec.packed())
        row.back() =
            fmt::format("{}, bits = {}", std::get<std::string>(row.back()), quantizer.codec.rate());
      row.push_back(known ? Rounded{BitsText(ExpectedBits(quantizer, cache.dim(side), own))}
                          : Cell());
    }
    choices.table.rows.push_back(std::move(row));
  }
  for (size_t kind = 0; kind < settings.size(); ++kind) {
    for (const std::string& text : settings[kind])
      choices.legend.push_back(label(kind, text) + " = " + text);
  }
  return choices;
}

}  // namespace kvlab
