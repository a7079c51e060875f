#pragma once

#include <vector>

#include "client/report/front_plot.h"
#include "client/report/heat_map.h"

// Plots of exact answers. `arms` are the KL plot's points at one context length and recall depth.
namespace kvlab {

Drawing ExactFront(std::vector<PlotArm> arms, const std::vector<ArmStatistics>& statistics,
                   const Condition& condition, Captions captions);

// Returns a heat map for each context length, of the share of exact answers by arm and depth.
std::vector<HeatMap> DepthMaps(const std::vector<PlotArm>& arms,
                               const std::vector<ArmStatistics>& statistics,
                               const Condition& condition);

}  // namespace kvlab
