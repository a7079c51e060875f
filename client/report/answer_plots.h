#pragma once

#include <vector>

#include "client/report/front_plot.h"
#include "client/report/heat_map.h"

// Plots of exact answers. `arms` are the points of one condition's plot of KL.
namespace kvlab {

Drawing ExactFront(std::vector<PlotArm> arms, const std::vector<ArmStatistics>& statistics,
                   const Condition& condition, Captions captions);

// The share of exact answers by arm and depth, in a map for each length.
std::vector<HeatMap> DepthMaps(const std::vector<PlotArm>& arms,
                               const std::vector<ArmStatistics>& statistics,
                               const Condition& condition);

}  // namespace kvlab
