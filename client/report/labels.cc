#include "client/report/labels.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace kvlab {
namespace {

constexpr size_t kMostBeside = 32;  // With more points than this, labels go in a column.
constexpr int kDirections = 24;
constexpr double kTouching = 9;  // A label this close to its point needs no connecting line.
constexpr double kReaches[] = {kTouching, 20, 30, 42, 56, 72, 90};
constexpr double kAmbiguous = 14;  // A label this close to another point seems to name that point.
// Penalties for a label's position. They are added to its distance from its point, in pixels.
constexpr double kOnLineCost = 45;
constexpr double kOverMarkCost = 60;
constexpr double kAmbiguousCost = 25;
constexpr double kVerticalCost = 12;  // A vertical connecting line looks like an error bar.

Box Grown(const Box& box, double x, double y) {
  return {box.left - x, box.top - y, box.right + x, box.bottom + y};
}

Box Around(Point at, double radius) { return Grown({at.x, at.y, at.x, at.y}, radius, radius); }

bool Overlap(const Box& a, const Box& b) {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

// Returns a positive number if `c` is on one side of the line `a`-`b`, and negative on the other.
double Turn(Point a, Point b, Point c) {
  return (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
}

bool Enters(const std::vector<Point>& line, const Box& box) {
  for (size_t i = 1; i < line.size(); ++i) {
    const Point a = line[i - 1];
    const Point b = line[i];
    const Box bounds{std::min(a.x, b.x), std::min(a.y, b.y), std::max(a.x, b.x),
                     std::max(a.y, b.y)};
    if (!Overlap(bounds, box)) continue;
    const auto [least, most] =
        std::minmax({Turn(a, b, {box.left, box.top}), Turn(a, b, {box.right, box.top}),
                     Turn(a, b, {box.left, box.bottom}), Turn(a, b, {box.right, box.bottom})});
    if (least <= 0 && most >= 0) return true;
  }
  return false;
}

// Whether two line segments cross. Each is given as its two ends, or is empty.
bool Cross(const std::vector<Point>& a, const std::vector<Point>& b) {
  return !a.empty() && !b.empty() && Turn(a[0], a[1], b[0]) * Turn(a[0], a[1], b[1]) <= 0 &&
         Turn(b[0], b[1], a[0]) * Turn(b[0], b[1], a[1]) <= 0;
}

bool Clash(const Label& a, const Label& b) {
  return Overlap(Grown(a.box, 6, 0), b.box) || Enters(a.leader, Grown(b.box, 2, 1)) ||
         Enters(b.leader, Grown(a.box, 2, 1)) || Cross(a.leader, b.leader);
}

// Returns a label `reach` pixels from the mark, in the direction of the unit vector `toward`.
Label LabelAt(const Mark& mark, Point toward, double reach) {
  const auto along = [&](double distance) {
    return Point{mark.at.x + distance * toward.x, mark.at.y + distance * toward.y};
  };
  const Point anchor = along(reach);
  const bool sideways = std::abs(toward.x) > 0.2;
  const double x = anchor.x + (sideways ? std::copysign(mark.label_width / 2, toward.x) : 0);
  const double y = anchor.y + toward.y * kLabelHeight / 2;
  Label label{Grown({x, y, x, y}, mark.label_width / 2, kLabelHeight / 2)};
  if (reach > kTouching) label.leader = {along(kMarkRadius), along(reach - 1.5)};
  return label;
}

// Returns a penalty for `label` or its leader line being close to marks other than `own`. Returns
// nothing if the label would cover a mark or an error bar, or is close to another mark and has no
// leader line.
std::optional<double> CostAmongMarks(const Label& label, const Mark& own,
                                     const std::vector<Mark>& marks) {
  double cost = 0;
  for (const Mark& mark : marks) {
    const Box interval{mark.at.x, mark.top, mark.at.x, mark.bottom};
    if (Overlap(label.box, Around(mark.at, kMarkRadius + 0.5)) ||
        Overlap(label.box, Grown(interval, kCapRadius + 1, 1))) {
      return std::nullopt;
    }
    if (&mark == &own) continue;
    if (Overlap(label.box, Around(mark.at, kAmbiguous))) {
      if (label.leader.empty()) return std::nullopt;
      cost += kAmbiguousCost;
    }
    if (Enters(label.leader, Around(mark.at, 0.7 * kMarkRadius))) cost += kOverMarkCost;
  }
  return cost;
}

// Returns the possible positions inside `area` for the label of the point `own`, best first.
std::vector<Label> Candidates(const Mark& own, const std::vector<Mark>& marks, const Box& area,
                              const std::vector<Point>& avoid) {
  std::vector<std::pair<double, Label>> costed;
  for (const double reach : kReaches) {
    for (int i = 0; i < kDirections; ++i) {
      const double angle = 2 * std::numbers::pi * i / kDirections;
      const Point toward{std::cos(angle), std::sin(angle)};
      const Label label = LabelAt(own, toward, reach);
      const Box room = Grown(label.box, 3, 2);
      if (room.left < area.left || room.right > area.right || room.top < area.top ||
          room.bottom > area.bottom) {
        continue;
      }
      std::optional<double> cost = CostAmongMarks(label, own, marks);
      if (!cost) continue;
      *cost += reach + 4 * std::abs(toward.y) - toward.x;  // Prefer labels directly to the right.
      if (Enters(avoid, Grown(label.box, 4, 1))) *cost += kOnLineCost;
      if (std::abs(toward.x) < 0.3) *cost += kVerticalCost;
      costed.emplace_back(*cost, label);
    }
  }
  std::ranges::stable_sort(costed, {}, &std::pair<double, Label>::first);
  std::vector<Label> labels;
  labels.reserve(costed.size());
  for (auto& [cost, label] : costed) labels.push_back(std::move(label));
  return labels;
}

std::vector<size_t> Indices(size_t count) {
  std::vector<size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

}  // namespace

// Places the labels greedily, each in its best position that is still free. If one finds no
// position, it is moved to the front of the order and the placement starts again.
std::optional<std::vector<Label>> PlaceBeside(const std::vector<Mark>& marks, const Box& area,
                                              const std::vector<Point>& avoid) {
  if (marks.size() > kMostBeside) return std::nullopt;
  std::vector<std::vector<Label>> candidates;
  candidates.reserve(marks.size());
  for (const Mark& mark : marks) candidates.push_back(Candidates(mark, marks, area, avoid));
  std::vector<size_t> order = Indices(marks.size());
  std::ranges::stable_sort(order, {}, [&](size_t i) { return candidates[i].size(); });

  std::vector<Label> labels(marks.size());
  for (size_t round = 0; round <= 2 * marks.size(); ++round) {
    auto next = order.begin();
    for (; next != order.end(); ++next) {
      const auto free = std::ranges::find_if(candidates[*next], [&](const Label& label) {
        return std::none_of(order.begin(), next, [&](size_t i) { return Clash(label, labels[i]); });
      });
      if (free == candidates[*next].end()) break;
      labels[*next] = *free;
    }
    if (next == order.end()) return labels;
    std::rotate(order.begin(), next, next + 1);
  }
  return std::nullopt;
}

std::vector<Label> PlaceInColumn(const std::vector<Mark>& marks, const Box& area) {
  std::vector<size_t> order = Indices(marks.size());
  std::ranges::stable_sort(order, {}, [&](size_t i) { return marks[i].at.y; });

  // Labels that would overlap are stacked into one Run, which is centred on their points.
  struct Run {
    double sum = 0;  // The sum of the y coordinates of the points in the run.
    int count = 0;
  };
  const auto top_of = [&](const Run& run) {
    const double height = run.count * kLabelHeight;
    return std::max(area.top, std::min(run.sum / run.count - height / 2, area.bottom - height));
  };
  std::vector<Run> runs;
  for (const size_t i : order) {
    Run run{marks[i].at.y, 1};
    while (!runs.empty() && top_of(runs.back()) + runs.back().count * kLabelHeight > top_of(run)) {
      run = {run.sum + runs.back().sum, run.count + runs.back().count};
      runs.pop_back();
    }
    runs.push_back(run);
  }

  std::vector<Label> labels(marks.size());
  const double left = area.right + kGutter;
  auto next = order.begin();
  for (const Run& run : runs) {
    for (int row = 0; row < run.count; ++row, ++next) {
      const Mark& mark = marks[*next];
      const double top = top_of(run) + row * kLabelHeight;
      const double middle = top + kLabelHeight / 2;
      labels[*next] = {{left, top, left + mark.label_width, top + kLabelHeight},
                       {mark.at, {area.right, mark.at.y}, {left - 10, middle}, {left - 3, middle}}};
    }
  }
  return labels;
}

}  // namespace kvlab
