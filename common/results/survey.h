#pragma once

#include <algorithm>
#include <map>

#include "common/results/report.h"

namespace kvlab {

// An arm's error in each layer, as a search estimates it by compressing one layer at a time.
struct SurveyedArm {
  struct Layer {
    double squared_error = 0;  // The squared relative error after attention, averaged over samples.
    double key_bits = 0;  // The most bits that the arm's script reported, or 0 without a script.
    double value_bits = 0;
  };
  std::map<int, Layer> layers;
  bool looks_ahead = false;
};

inline SurveyedArm ReadSurvey(const Report& report, const std::string& arm) {
  const auto samples = static_cast<double>(report.experiment.spans.ends.size());
  SurveyedArm found;
  for (const auto& [sample, row] : report.probes) {
    if (row.probe != arm) continue;
    SurveyedArm::Layer& layer = found.layers[row.layer];
    if (row.figure == kSurveyError) layer.squared_error += row.value * row.value / samples;
    if (row.figure == kSurveyKeyBits) layer.key_bits = std::max(layer.key_bits, row.value);
    if (row.figure == kSurveyValueBits) layer.value_bits = std::max(layer.value_bits, row.value);
    if (row.figure == kSurveyLooksAhead && row.value != 0) found.looks_ahead = true;
  }
  return found;
}

}  // namespace kvlab
