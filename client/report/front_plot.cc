#include "client/report/front_plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "client/output/phrases.h"
#include "client/report/labels.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

constexpr double kWidth = 880;
constexpr double kMargin = 16;
constexpr double kAreaLeft = 66;
constexpr double kAreaHeight = 500;
constexpr double kAreaWidthBesideColumn = 560;
constexpr double kBitsWidth = 60;  // The room for an arm's bits, when labels are in a column.
constexpr double kTitleSize = 16;
constexpr double kSameBits = 1e-6;
// The KL axis grows to fit error bars, but only up to this factor above or below an arm's mean.
constexpr double kWidestInterval = 100;

struct Range {
  double low = 0;
  double high = 0;

  // Widens the range to at least `least`, and then adds `share` of its length at each end.
  Range Padded(double least, double share) const {
    const double half = std::max(high - low, least) * (0.5 + share);
    return {(low + high) / 2 - half, (low + high) / 2 + half};
  }
  double Share(double value) const { return (value - low) / (high - low); }
};

struct Axes {
  Range bits;
  Range log_kl;
  Box area;
  Loss loss = Loss::kKl;

  double X(double value) const { return std::lerp(area.left, area.right, bits.Share(value)); }
  bool Holds(double kl) const {
    if (loss == Loss::kMissedAnswers) return true;
    return kl > 0 && std::log10(kl) >= log_kl.low && std::log10(kl) <= log_kl.high;
  }
  double Y(double kl) const {
    if (loss == Loss::kMissedAnswers)
      return std::lerp(area.top, area.bottom, Range{0, 1}.Padded(1, 0.05).Share(kl));
    const double share = kl > 0 ? std::clamp(log_kl.Share(std::log10(kl)), 0.0, 1.0) : 0;
    return std::lerp(area.bottom, area.top, share);
  }
};

Axes AxesFor(const std::vector<PlotArm>& arms, const Box& area, Loss loss) {
  Range bits{HUGE_VAL, -HUGE_VAL};
  Range kl = bits;
  for (const PlotArm& arm : arms) {
    const auto [low, high] = arm.interval.value_or(Interval{arm.kl, arm.kl});
    bits = {std::min(bits.low, arm.bits), std::max(bits.high, arm.bits)};
    kl = {std::min({kl.low, arm.kl, std::max(low, arm.kl / kWidestInterval)}),
          std::max({kl.high, arm.kl, std::min(high, arm.kl * kWidestInterval)})};
  }
  return {bits.Padded(0.5, 0.1), Range{std::log10(kl.low), std::log10(kl.high)}.Padded(1, 0.05),
          area, loss};
}

std::string BitsTicks(const Axes& axes) {
  const double rough = (axes.bits.high - axes.bits.low) / 12;
  double step = std::pow(10, std::floor(std::log10(rough)));
  for (const double factor : {2.0, 2.5, 2.0}) {
    if (step < rough) step *= factor;
  }
  std::string shapes;
  for (int64_t i = std::llround(std::ceil(std::max(0.0, axes.bits.low) / step));
       i * step <= axes.bits.high; ++i) {
    const double x = axes.X(i * step);
    shapes += SvgLine({{x, axes.area.top}, {x, axes.area.bottom}}, "grid");
    shapes +=
        SvgText({x, axes.area.bottom + 14}, fmt::format("{:g}", i * step), "faint", Align::kCentre);
  }
  return shapes;
}

std::string LossTick(const Axes& axes, double loss, const std::string& text) {
  const double y = axes.Y(loss);
  return SvgLine({{axes.area.left, y}, {axes.area.right, y}}, "grid") +
         SvgText({axes.area.left - 7, y}, text, "faint", Align::kRight);
}

std::string ExactTicks(const Axes& axes) {
  std::string shapes;
  for (int percent = 0; percent <= 100; percent += 10)
    shapes += LossTick(axes, 1 - percent / 100.0, fmt::format("{}%", percent));
  return shapes;
}

std::string KlTicks(const Axes& axes) {
  const auto [low, high] = axes.log_kl;
  const int stride = static_cast<int>(std::ceil((high - low) / 12));
  std::string shapes;
  for (int decade = static_cast<int>(std::floor(low)); decade <= high; ++decade) {
    for (const int digit : {1, 2, 5}) {
      const double kl = digit * std::pow(10.0, decade);
      if (decade % stride != 0 || (digit > 1 && high - low > 3)) continue;
      if (axes.Holds(kl)) shapes += LossTick(axes, kl, fmt::format("{:g}", kl));
    }
  }
  return shapes;
}

std::string Marker(Point at, bool looks_ahead, bool partial) {
  const char* fill = partial ? "hollow" : "solid";
  if (looks_ahead) {
    return fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}l5 9h-10z"/>)", fill, at.x, at.y - 5);
  }
  return fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="4"/>)", fill, at.x, at.y);
}

std::string Whisker(double x, double top, double bottom, bool top_closed, bool bottom_closed) {
  std::string shapes = SvgLine({{x, top}, {x, bottom}}, "interval");
  if (top_closed) shapes += SvgLine({{x - kCapRadius, top}, {x + kCapRadius, top}}, "interval");
  if (bottom_closed) {
    shapes += SvgLine({{x - kCapRadius, bottom}, {x + kCapRadius, bottom}}, "interval");
  }
  return shapes;
}

std::string Group(std::string_view style, std::string_view shapes) {
  return fmt::format("<g class=\"{}\">{}</g>\n", style, shapes);
}

std::string LabelOf(const PlotArm& arm) {
  const std::string name = MarkedName(arm.name, arm.looks_ahead, arm.partial);
  return arm.series == 0 ? name : fmt::format("{} ({})", name, arm.series);
}

// Returns the classes in plot.css that give a series (one model's arms) its colour.
std::string SeriesStyle(int series) {
  constexpr int kColours = 6;
  return fmt::format("series series{}", (series - 1) % kColours + 1);
}

std::string Tooltip(const PlotArm& arm, Loss loss) {
  std::string text = fmt::format("{}: {:.4g} bits, KL {}", arm.name, arm.bits, KlText(arm.kl));
  if (loss == Loss::kMissedAnswers) {
    text = fmt::format("{}: {:.4g} bits, {} exact", arm.name, arm.bits, PercentText(1 - arm.kl, 1));
  } else if (arm.interval) {
    text += fmt::format(" ({} to {})", KlText(arm.interval->low), KlText(arm.interval->high));
  }
  return fmt::format("<title>{}</title>", EscapeMarkup(Printable(text)));
}

std::vector<Mark> MarksOf(const std::vector<PlotArm>& arms, const Axes& axes) {
  std::vector<Mark> marks;
  for (const PlotArm& arm : arms) {
    const auto [low, high] = arm.interval.value_or(Interval{arm.kl, arm.kl});
    marks.push_back(
        {{axes.X(arm.bits), axes.Y(arm.kl)}, axes.Y(high), axes.Y(low), TextWidth(LabelOf(arm))});
  }
  return marks;
}

// Returns the corners of a staircase that shows the lowest KL within each budget of bits.
std::vector<Point> Steps(const std::vector<Mark>& marks, const std::vector<size_t>& front) {
  std::vector<Point> steps;
  for (const size_t i : front) {
    if (!steps.empty()) steps.push_back({marks[i].at.x, steps.back().y});
    steps.push_back(marks[i].at);
  }
  return steps;
}

// Adds `text` at the bottom of the drawing, wrapped to the plot's width.
void Write(Drawing& drawing, std::string_view text, std::string_view style,
           double size = kFontSize) {
  for (const std::string& line : Wrap(text, kWidth - 2 * kMargin, size)) {
    drawing.shapes +=
        SvgText({kMargin, drawing.height + 0.7 * size}, line, style, Align::kLeft, size);
    drawing.height += std::ceil(1.4 * size);
  }
}

void AddLegend(Drawing& drawing, const std::vector<PlotArm>& arms, size_t on_front,
               const std::vector<std::string>& series) {
  for (int number = 1; number <= std::ssize(series); ++number) {
    const Point key{kMargin + kMarkRadius, drawing.height + 9};
    drawing.shapes +=
        Group(SeriesStyle(number), Marker(key, false, false)) +
        SvgText({key.x + 11, key.y}, fmt::format("({}) {}", number, series[number - 1]), "axis");
    drawing.height += 18;
  }
  Point at{kMargin + kMarkRadius, drawing.height + 9};
  const auto add = [&](std::string_view style, const std::string& symbol, std::string_view text) {
    drawing.shapes += Group(style, symbol) + SvgText({at.x + 11, at.y}, text, "faint");
    at.x += TextWidth(text) + 38;
  };
  const size_t marked = std::ranges::count_if(
      arms, [](const PlotArm& arm) { return arm.looks_ahead || arm.partial; });
  if (series.empty() && on_front > 0) add("front", Marker(at, false, false), "On the Pareto front");
  if (series.empty() && on_front + marked < arms.size())
    add("other", Marker(at, false, false), "Dominated");
  if (std::ranges::any_of(arms, &PlotArm::looks_ahead)) {
    add("marked", Marker(at, true, false), "^ Looks ahead: not ranked");
  }
  if (std::ranges::any_of(arms, &PlotArm::partial)) {
    add("marked", Marker(at, false, true), "* Lacks some spans: not ranked");
  }
  if (std::ranges::any_of(arms, [](const PlotArm& arm) { return arm.interval.has_value(); })) {
    add("other", Whisker(at.x, at.y - 6, at.y + 6, true, true), "95% interval");
  }
  drawing.height += 22;
}

// Draws the arms, whose KLs must be positive if `loss` is kKl. `front` has the indices of the
// Pareto-optimal ones.
void AddArms(Drawing& drawing, const std::vector<PlotArm>& arms, const std::vector<size_t>& front,
             Loss loss, Captions& captions) {
  std::vector<std::string>& notes = captions.notes;
  std::map<int, std::vector<size_t>> fronts;
  for (const size_t i : front) fronts[arms[i].series].push_back(i);
  const double top = drawing.height + 6;
  Axes axes = AxesFor(arms, {kAreaLeft, top, kWidth - kMargin, top + kAreaHeight}, loss);
  std::vector<Mark> marks = MarksOf(arms, axes);
  std::optional<std::vector<Label>> labels = PlaceBeside(
      marks, axes.area, fronts.size() == 1 ? Steps(marks, front) : std::vector<Point>());
  const bool in_column = !labels;
  if (in_column) {
    axes.area.right = kAreaLeft + kAreaWidthBesideColumn;
    axes.area.bottom = top + std::max(kAreaHeight, std::ssize(arms) * (kLabelHeight + 1));
    marks = MarksOf(arms, axes);
    for (Mark& mark : marks) mark.label_width += kBitsWidth;
    labels = PlaceInColumn(marks, axes.area);
  }
  const auto [left, upper, right, bottom] = axes.area;
  drawing.shapes += BitsTicks(axes) + (loss == Loss::kKl ? KlTicks(axes) : ExactTicks(axes));
  drawing.shapes += SvgLine(
      {{left, upper}, {right, upper}, {right, bottom}, {left, bottom}, {left, upper}}, "frame");
  for (const auto& [series, own] : fronts) {
    const std::string style = series == 0 ? "steps" : "steps " + SeriesStyle(series);
    if (own.size() > 1) drawing.shapes += SvgLine(Steps(marks, own), style);
  }

  std::string behind;  // Arms off the Pareto front are drawn first, so they hide none on it.
  std::string before;
  std::vector<std::string> unknown;
  std::vector<std::string> open;
  for (size_t i = 0; i < arms.size(); ++i) {
    const PlotArm& arm = arms[i];
    const auto& [box, leader] = (*labels)[i];
    const bool on_front = std::ranges::count(front, i) > 0;
    std::string style = arm.looks_ahead || arm.partial ? "marked" : on_front ? "front" : "other";
    if (arm.series != 0) style = SeriesStyle(arm.series);
    if (!leader.empty()) drawing.shapes += SvgLine(leader, fmt::format("leader {}", style));
    drawing.width = std::max(drawing.width, std::ceil(box.right + kMargin));
    std::string shapes = Tooltip(arm, loss);
    if (arm.interval) {
      const bool top_closed = axes.Holds(arm.interval->high);
      const bool bottom_closed = axes.Holds(arm.interval->low);
      shapes += Whisker(marks[i].at.x, marks[i].top, marks[i].bottom, top_closed, bottom_closed);
      if (!top_closed || !bottom_closed) open.push_back(arm.name);
    } else {
      unknown.push_back(arm.name);
    }
    shapes += Marker(marks[i].at, arm.looks_ahead, arm.partial);
    Point at{box.left, (box.top + box.bottom) / 2};
    if (in_column) {
      at.x += kBitsWidth;
      drawing.shapes +=
          SvgText({at.x - 8, at.y}, fmt::format("{:#.3g} bits", arm.bits), "faint", Align::kRight);
    }
    shapes += SvgText(at, LabelOf(arm), "label");
    (on_front ? before : behind) += Group(style, shapes);
  }
  drawing.shapes += behind + before;
  drawing.shapes += SvgText({(left + right) / 2, bottom + 33},
                            "Bits per value, at the cache's largest", "axis", Align::kCentre);
  drawing.height = bottom + 46;
  AddLegend(drawing, arms, front.size(), captions.series);
  if (!open.empty()) notes.push_back("The interval runs off the axis: " + FewNames(open));
  if (!unknown.empty()) {
    notes.push_back("The interval is unknown, not zero: " +
                    (unknown.size() == arms.size() ? "every arm" : FewNames(unknown)));
  }
}

}  // namespace

std::string MarkedName(const std::string& name, bool looks_ahead, bool partial) {
  return name + (looks_ahead ? " ^" : "") + (partial ? " *" : "");
}

std::vector<PlotArm> PlotArmsOf(const ContextReport& context,
                                const std::vector<ArmStatistics>& statistics) {
  std::map<std::string, std::optional<Interval>> intervals;
  for (const ArmStatistics& arm : statistics) {
    if (arm.condition == context.condition) intervals[arm.arm] = arm.mean_kl.interval;
  }
  std::vector<PlotArm> points;
  for (const ArmSummary& arm : context.arms) {
    if (!arm.figures || !arm.bits) continue;
    points.push_back({arm.arm, arm.bits->reading, arm.figures->mean_kl, intervals[arm.arm],
                      arm.looks_ahead, arm.partial});
  }
  return points;
}

std::vector<size_t> ParetoFront(const std::vector<PlotArm>& arms) {
  const auto counts = [](const PlotArm& arm) { return !arm.looks_ahead && !arm.partial; };
  std::vector<size_t> front;
  for (size_t i = 0; i < arms.size(); ++i) {
    const auto beats = [&](const PlotArm& other) {
      const double saved = arms[i].bits - other.bits;
      return counts(other) && other.series == arms[i].series && saved > -kSameBits &&
             other.kl <= arms[i].kl && (saved > kSameBits || other.kl < arms[i].kl);
    };
    if (counts(arms[i]) && std::ranges::none_of(arms, beats)) front.push_back(i);
  }
  std::ranges::stable_sort(front, {}, [&](size_t i) { return arms[i].bits; });
  return front;
}

Drawing FrontPlot(const std::vector<PlotArm>& arms, Captions captions, Loss loss) {
  const bool of_kl = loss == Loss::kKl;
  std::vector<PlotArm> drawn;
  std::vector<size_t> drawn_at(arms.size());
  std::vector<std::string> lossless;
  for (size_t i = 0; i < arms.size(); ++i) {
    drawn_at[i] = drawn.size();
    if (!of_kl || arms[i].kl > 0) {
      drawn.push_back(arms[i]);
    } else {
      lossless.push_back(fmt::format("{} ({:.4g} bits)", LabelOf(arms[i]), arms[i].bits));
    }
  }
  std::vector<size_t> front;
  for (const size_t i : ParetoFront(arms)) {
    if (!of_kl || arms[i].kl > 0) front.push_back(drawn_at[i]);
  }
  if (!lossless.empty()) {
    captions.notes.push_back("Not drawn, as a log axis has no place for a KL of 0: " +
                             FewNames(lossless));
  }
  if (arms.empty()) captions.notes.emplace_back("No arm has a result");

  Drawing drawing{.width = kWidth,
                  .height = 12,
                  .description = of_kl ? "Mean KL against bits per value"
                                       : "Exact answers against bits per value"};
  Write(drawing, captions.title, "title", kTitleSize);
  Write(drawing, captions.subtitle, "faint");
  if (!drawn.empty()) {
    drawing.height += 6;
    Write(drawing,
          of_kl ? "Mean KL in nats, on a log axis: lower is better"
                : "Exact answers: higher is better",
          "axis");
    AddArms(drawing, drawn, front, loss, captions);
  }
  for (const std::string& note : captions.notes) Write(drawing, note, "faint");
  drawing.height += 10;
  return drawing;
}

}  // namespace kvlab
