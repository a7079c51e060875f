#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/report/markup.h"
#include "client/stats/statistics.h"
#include "common/results/report.h"

// A scatter plot of each arm's mean KL or accuracy against its bits, with the Pareto front marked.
namespace kvlab {

struct PlotArm {
  std::string name;
  double bits = 0;
  double kl = 0;  // With Loss::kMissedAnswers, this holds the share of wrong answers instead.
  std::optional<Interval> interval;
  bool looks_ahead = false;
  bool partial = false;
  int series = 0;  // In a plot of several models, this numbers the arm's model from 1.
};

// Returns a point for each arm of `context` that has a result.
std::vector<PlotArm> PlotArmsOf(const ContextReport& context,
                                const std::vector<ArmStatistics>& statistics);

// Returns the name, with ^ if the arm looks ahead and * if some spans have no result.
std::string MarkedName(const std::string& name, bool looks_ahead, bool partial);

// Returns the indices of the arms that are Pareto-optimal in bits and KL, by rising bits. Arms that
// look ahead or have no result on some spans are ignored. An arm competes only with those of the
// same model (PlotArm::series).
std::vector<size_t> ParetoFront(const std::vector<PlotArm>& arms);

struct Captions {
  std::string title;
  std::string subtitle;
  std::vector<std::string> notes;   // FrontPlot() appends notes on anything that it cannot draw.
  std::vector<std::string> series;  // The name of each series, if there are several.
};

enum class Loss { kKl, kMissedAnswers };

Drawing FrontPlot(const std::vector<PlotArm>& arms, Captions captions, Loss loss = Loss::kKl);

}  // namespace kvlab
