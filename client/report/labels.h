#pragma once

#include <optional>
#include <vector>

#include "client/report/markup.h"

// Places the labels of a scatter plot so that none touches another, a mark or a leader line.
namespace kvlab {

constexpr double kLabelHeight = 14;
constexpr double kMarkRadius = 5.5;  // Every marker fits in a square of twice this.
constexpr double kCapRadius = 3;     // Half the width of an interval's ends.
constexpr double kGutter = 70;       // Between the plot and a column of labels.

struct Box {
  double left = 0;
  double top = 0;
  double right = 0;
  double bottom = 0;
};

struct Mark {
  Point at;
  double top = 0;  // `top` and `bottom` are its error bar's ends, or else `at.y`.
  double bottom = 0;
  double label_width = 0;
};

struct Label {
  Box box;
  // The line to its mark. It is empty if the label is next to that mark and no other.
  std::vector<Point> leader;
};

// Returns a label for each mark, near it, inside `area` and if possible off the line `avoid`.
// Returns nothing if the marks are too many or too crowded.
std::optional<std::vector<Label>> PlaceBeside(const std::vector<Mark>& marks, const Box& area,
                                              const std::vector<Point>& avoid);

// Returns labels in a column to the right of `area`, which holds the marks and is at least
// kLabelHeight high for each. They follow the marks from top to bottom, so that no lines cross.
std::vector<Label> PlaceInColumn(const std::vector<Mark>& marks, const Box& area);

}  // namespace kvlab
