#pragma once

#include "common/experiment/experiment.h"
#include "common/results/table_json.h"

// Converts an experiment and its parts to JSON for `--format json`, including default settings.
namespace kvlab {

template <typename Items, typename Convert>
Json ListOf(const Items& items, const Convert& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json QuantizerJson(const Quantizer& quantizer, const Experiment& experiment);
// Returns the eviction as JSON, with only the settings that its method uses.
Json EvictionJson(const Eviction& evict, const Experiment& experiment);
Json LayerRuleJson(const LayerRule& rule, const Experiment& experiment);
Json ModelJson(const ModelSpec& model);
Json ExperimentJson(const Experiment& experiment);

}  // namespace kvlab
