#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/report/markup.h"
#include "client/stats/statistics.h"

// Mean KL, or exact answers, against bits per value, with the Pareto front.
namespace kvlab {

struct PlotArm {
  std::string name;
  double bits = 0;
  double kl = 0;  // Under Loss::kMissedAnswers, this is the share of answers that it misses.
  std::optional<Interval> interval;
  bool looks_ahead = false;
  bool partial = false;
};

// Returns the name, with ^ if the arm uses later tokens and * if some spans have no result.
std::string MarkedName(const std::string& name, bool looks_ahead, bool partial);

// Returns the indices of the arms that are Pareto-optimal in bits and KL, by rising bits. Arms that
// use later tokens or have no result on some spans are ignored.
std::vector<size_t> ParetoFront(const std::vector<PlotArm>& arms);

struct Captions {
  std::string title;
  std::string subtitle;
  std::vector<std::string> notes;  // The plot adds its own, on whatever it cannot draw.
};

enum class Loss { kKl, kMissedAnswers };

Drawing FrontPlot(const std::vector<PlotArm>& arms, Captions captions, Loss loss = Loss::kKl);

}  // namespace kvlab
