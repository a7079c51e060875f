#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"

// What `kvctl compare` prints: two arms, span by span.
namespace kvlab {

struct ArmName {
  std::string experiment;  // An id or a name, or empty for the latest experiment.
  std::string arm;
};

// Reads `ARM` or `EXPERIMENT:ARM`, dividing at the first colon. An arm whose name has a colon is
// written `:ARM`, and an experiment whose name has one is given by its id.
ArmName ParseArmName(const std::string& text);

// Refuses a name that is not one of the report's arms.
void RequireArm(const Report& report, const std::string& arm);

struct ArmOfReport {
  const Report& report;
  std::string arm;
  std::vector<SpanTokens> tokens;  // The intervals need these per-token figures.
};

// Compares the spans on which both have run. Refuses an unknown arm, experiments that differ in
// model, weights, text or scored length, and arms that have no such span.
RenderedResults RenderComparison(const ArmOfReport& a, const ArmOfReport& b, Format format);

}  // namespace kvlab
