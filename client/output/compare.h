#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"

namespace kvlab {

struct ArmName {
  std::string experiment;  // An id or a name, or empty for the latest experiment.
  std::string arm;
};

// Parses `ARM` or `EXPERIMENT:ARM`, splitting at the first colon. So an arm whose name contains a
// colon must be written `:ARM` or `EXPERIMENT:ARM`, and an experiment whose name contains a colon
// must be given by its id.
ArmName ParseArmName(const std::string& text);

void RequireArm(const Report& report, const std::string& arm);

struct ArmOfReport {
  const Report& report;
  std::string arm;
  std::vector<SpanTokens> tokens;  // Per-token results, for the confidence intervals.
};

// Compares two arms on the spans that both have run. Throws if there is no such span, if an arm is
// unknown, or if their experiments differ in model, weights, RoPE scaling, text, samples or number
// of scored tokens.
RenderedResults RenderComparison(const ArmOfReport& a, const ArmOfReport& b, Format format);

}  // namespace kvlab
