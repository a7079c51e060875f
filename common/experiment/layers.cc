#include "common/experiment/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "common/base/spelling.h"
#include "common/experiment/checks.h"

namespace kvlab {
namespace {

const std::optional<Quantizer>& SideOf(const LayerRule& rule, Side side) {
  return side == Side::kKeys ? rule.keys : rule.values;
}

void ResolveNumbers(std::vector<int>& layers, const std::vector<int>& cache_layers,
                    const std::string& owner) {
  for (int& layer : layers) {
    const int64_t from_start = std::ssize(cache_layers) + layer;
    if (layer < 0 && from_start >= 0) layer = cache_layers[from_start];
    if (std::ranges::count(cache_layers, layer) > 0) continue;
    Refuse("{}: this model has no layer {} with a cache; those that have one: {}", owner, layer,
           fmt::join(cache_layers, ", "));
  }
  std::ranges::sort(layers);
}

void ResolveKind(LayerRule& rule, const CacheShapes& caches, const std::string& arm) {
  for (const CacheShape& cache : caches) {
    if ((cache.window > 0) == (rule.kind == "sliding")) rule.at.push_back(cache.layer);
  }
  if (rule.at.empty())
    Refuse("arm {}: this model has no {} layer with a cache", Quoted(arm), rule.kind);
  rule.kind.clear();
}

void ExpandTemplates(Experiment& experiment, const std::vector<int>& cache_layers) {
  std::vector<Arm> arms;
  std::map<std::string, std::vector<std::string>> members;
  for (const Arm& arm : experiment.arms) {
    if (!IsTemplate(arm)) {
      arms.push_back(arm);
      continue;
    }
    for (const int layer : cache_layers) {
      members[arm.name].push_back(arms.emplace_back(AtLayer(arm, layer)).name);
    }
    if (arms.size() > kMaxArms) {
      Refuse("arm {}: one arm for each of this model's {} layers makes more than {} in all",
             Quoted(arm.name), cache_layers.size(), kMaxArms);
    }
  }
  experiment.arms = std::move(arms);
  for (Bar& bar : experiment.bars) {
    std::vector<std::string> names;
    for (const std::string& name : bar.arms) {
      const auto& those = members.try_emplace(name, 1, name).first->second;
      names.insert(names.end(), those.begin(), those.end());
    }
    bar.arms = std::move(names);
  }
}

}  // namespace

const Quantizer& QuantizerAt(const Arm& arm, Side side, int layer) {
  for (const LayerRule& rule : arm.layers) {
    const std::optional<Quantizer>& quantizer = SideOf(rule, side);
    if (quantizer && std::ranges::count(rule.at, layer) > 0) return *quantizer;
  }
  return arm.side(side);
}

const std::optional<Eviction>& EvictionAt(const Arm& arm, int layer) {
  for (const LayerRule& rule : arm.layers) {
    if (rule.sets_eviction() && std::ranges::count(rule.at, layer) > 0) return rule.evict;
  }
  return arm.evict;
}

std::vector<const Eviction*> EvictionsOf(const Arm& arm) {
  std::vector<const Eviction*> evictions;
  if (arm.evict) evictions.push_back(&*arm.evict);
  for (const LayerRule& rule : arm.layers) {
    if (rule.evict) evictions.push_back(&*rule.evict);
  }
  return evictions;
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
  for (const Eviction* eviction : EvictionsOf(arm)) codecs.push_back(&eviction->scorer);
  return codecs;
}

std::vector<const Codec*> CodecsOf(const Experiment& experiment) {
  std::vector<const Codec*> codecs;
  for (const std::vector<Arm>* arms : {&experiment.arms, &experiment.matched_arms}) {
    for (const Arm& arm : *arms) std::ranges::copy(CodecsOf(arm), std::back_inserter(codecs));
  }
  return codecs;
}

bool HasGivenTables(const Arm& arm) {
  return std::ranges::any_of(CodecsOf(arm),
                             [](const Codec* codec) { return !codec->tables.empty(); });
}

std::optional<int> LayerNamed(std::string_view name, const std::string& prefix) {
  if (!name.starts_with(prefix + "layer")) return std::nullopt;
  name.remove_prefix((prefix + "layer").size());
  int layer = 0;
  const auto [stop, error] = std::from_chars(name.begin(), name.end(), layer);
  return error == std::errc{} && stop == name.end() ? std::optional(layer) : std::nullopt;
}

Arm AtLayer(Arm arm, int layer) {
  arm.name += fmt::format("-layer{}", layer);
  for (LayerRule& rule : arm.layers) {
    if (rule.each) rule.at = {layer};
    rule.each = false;
  }
  return arm;
}

Experiment ResolveLayers(Experiment experiment, const CacheShapes& caches) {
  const std::vector<int> cache_layers = LayersOf(caches);
  bool has_rules = false;
  for (std::vector<Arm>* arms : {&experiment.arms, &experiment.matched_arms}) {
    for (Arm& arm : *arms) {
      for (LayerRule& rule : arm.layers) {
        if (!rule.kind.empty()) ResolveKind(rule, caches, arm.name);
        ResolveNumbers(rule.at, cache_layers, "arm " + Quoted(arm.name));
        has_rules = true;
      }
    }
  }
  if (auto* dump = std::get_if<DumpRequest>(&experiment.task)) {
    std::vector<int>& layers = dump->layers;
    if (layers.empty()) layers = cache_layers;
    ResolveNumbers(layers, cache_layers, "the dump");
    layers.erase(std::unique(layers.begin(), layers.end()), layers.end());
  }
  if (!has_rules) return experiment;
  ExpandTemplates(experiment, cache_layers);
  try {
    CheckExperiment(experiment);
  } catch (const ExperimentFault& fault) {
    Refuse("with this model's layers, {}", fault.what());
  }
  return experiment;
}

}  // namespace kvlab
