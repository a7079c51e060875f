#pragma once

#include <optional>
#include <vector>

#include "client/report/markup.h"

// Places a scatter plot's labels so that they overlap no other label, point or connecting line.
namespace kvlab {

constexpr double kLabelHeight = 14;
constexpr double kMarkRadius = 5.5;  // Half the side of a square that holds any point's symbol.
constexpr double kCapRadius = 3;     // Half the width of the cap at each end of an error bar.
constexpr double kGutter = 70;       // The gap between the plot and a column of labels.

struct Box {
  double left = 0;
  double top = 0;
  double right = 0;
  double bottom = 0;
};

struct Mark {
  Point at;
  double top = 0;  // The ends of the point's error bar. Both are `at.y` if it has none.
  double bottom = 0;
  double label_width = 0;
};

struct Label {
  Box box;
  // The line that connects the label to its point. It is empty if the label is right beside it.
  std::vector<Point> leader;
};

// Places a label near each of `marks`, inside `area`, and if possible clear of the polyline
// `avoid`. Returns nothing if the marks are too many or too crowded.
std::optional<std::vector<Label>> PlaceBeside(const std::vector<Mark>& marks, const Box& area,
                                              const std::vector<Point>& avoid);

// Places the labels in a column to the right of `area`, in the vertical order of their marks so
// that no connecting lines cross. `area` must be at least kLabelHeight high for each mark.
std::vector<Label> PlaceInColumn(const std::vector<Mark>& marks, const Box& area);

}  // namespace kvlab
