#pragma once

#include <functional>
#include <string>
#include <vector>

#include "client/connection/coordinator.h"
#include "client/stats/statistics.h"

// The per-token figures of a report's spans, without any that have run since it was made. `arms`
// is empty for all, and an unknown one is refused.
namespace kvlab {

void ReadTokens(Coordinator& coordinator, const Report& report,
                const std::vector<std::string>& arms, bool with_text,
                const std::function<void(SpanTokens)>& take);

// Without their text.
std::vector<SpanTokens> TokensOfArm(Coordinator& coordinator, const Report& report,
                                    const std::string& arm);

// By condition, then arm.
std::vector<ArmStatistics> ReadStatistics(Coordinator& coordinator, const Report& report,
                                          const std::vector<std::string>& arms = {});

}  // namespace kvlab
