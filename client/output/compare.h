#pragma once

#include <string>
#include <vector>

#include "client/output/results.h"

// What `kvctl compare` prints: two arms, span by span.
namespace kvlab {

struct ArmName {
  std::string experiment;  // An id or a name. Empty: the latest.
  std::string arm;
};

// Reads `ARM` or `EXPERIMENT:ARM`. The first colon divides them, so that any arm can be named: as
// `:ARM` if it has a colon itself, and by its experiment's id if that one's name has.
ArmName ParseArmName(const std::string& text);

// Refuses a name that is not one of the report's arms.
void RequireArm(const Report& report, const std::string& arm);

struct ArmOfReport {
  const Report& report;
  std::string arm;
  std::vector<SpanTokens> tokens;  // Of its spans in the report. Without them there is no interval.
};

// Compares the spans on which both have run. Refuses an unknown arm, experiments that differ in
// model, weights, text or scored length, and arms that have no such span.
RenderedResults RenderComparison(const ArmOfReport& a, const ArmOfReport& b, Format format);

}  // namespace kvlab
