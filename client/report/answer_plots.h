#pragma once

#include <vector>

#include "client/report/front_plot.h"
#include "client/report/heat_map.h"

// Plots of the share of answers that are exactly right. Both functions take the same `arms` as
// FrontPlot() does for a plot of KL, and look up each arm's share in `statistics`.
namespace kvlab {

Drawing ExactFront(std::vector<PlotArm> arms, const std::vector<ArmStatistics>& statistics,
                   const Condition& condition, Captions captions);

// Returns a heat map for each context length. It shows each arm's share of exact answers, by how
// far into the context the answer is stated.
std::vector<HeatMap> DepthMaps(const std::vector<PlotArm>& arms,
                               const std::vector<ArmStatistics>& statistics,
                               const Condition& condition);

}  // namespace kvlab
