#pragma once

#include <functional>
#include <string>
#include <vector>

#include "client/connection/coordinator.h"
#include "client/stats/statistics.h"

// These fetch per-token results from the coordinator, but only for the spans that `report` already
// has. An empty `arms` selects every arm, and an unknown arm's name is an error.
namespace kvlab {

void ReadTokens(Coordinator& coordinator, const Report& report,
                const std::vector<std::string>& arms, bool with_text,
                const std::function<void(SpanTokens)>& take);

std::vector<SpanTokens> TokensOfArm(Coordinator& coordinator, const Report& report,
                                    const std::string& arm);

// Returns each arm's statistics, ordered by context length, then recall depth, then arm. Each of
// the three follows the order in which the experiment lists them.
std::vector<ArmStatistics> ReadStatistics(Coordinator& coordinator, const Report& report,
                                          const std::vector<std::string>& arms = {});

}  // namespace kvlab
