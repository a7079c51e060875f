#pragma once

#include <functional>
#include <string>
#include <vector>

#include "client/connection/coordinator.h"
#include "client/stats/statistics.h"

// These read the per-token figures of the spans in a report, and skip spans that have run since. An
// empty `arms` means all of them, and an unknown arm is refused.
namespace kvlab {

void ReadTokens(Coordinator& coordinator, const Report& report,
                const std::vector<std::string>& arms, bool with_text,
                const std::function<void(SpanTokens)>& take);

std::vector<SpanTokens> TokensOfArm(Coordinator& coordinator, const Report& report,
                                    const std::string& arm);

// Returns each arm's statistics, sorted by context length, then recall depth, then arm.
std::vector<ArmStatistics> ReadStatistics(Coordinator& coordinator, const Report& report,
                                          const std::vector<std::string>& arms = {});

}  // namespace kvlab
