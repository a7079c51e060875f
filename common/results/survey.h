#pragma once

#include <algorithm>
#include <map>

#include "common/results/report.h"

namespace kvlab {

// What a LayerSurvey measured of one arm, over all its samples.
struct SurveyedArm {
  struct Layer {
    double squared_error = 0;  // The mean of the squared relative error after the attention.
    double key_bits = 0;       // The most that a script stated, or 0 if the arm has no script.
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
