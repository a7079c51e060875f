#include "client/report/heat_map.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kvlab {
namespace {

constexpr double kCellsWidth = 840;
constexpr double kWidestCell = 76;
constexpr double kRowHeight = 18;
constexpr double kCellFontSize = 10;
constexpr double kKeyWidth = 160;
constexpr int kKeySteps = 32;

// Returns a colour from pale (`share` = 0) to dark (1), so that the map also reads in greyscale.
std::string Colour(double share) {
  constexpr double kStops[][3] = {
      {253, 246, 214}, {250, 200, 120}, {236, 130, 84}, {168, 52, 96}, {66, 24, 94}};
  const double place = share * 4;
  const int stop = std::min(3, static_cast<int>(place));
  const auto part = [&](int i) {
    return std::lround(std::lerp(kStops[stop][i], kStops[stop + 1][i], place - stop));
  };
  return fmt::format("#{:02x}{:02x}{:02x}", part(0), part(1), part(2));
}

std::string ValueText(double value) { return value == 0 ? "0" : fmt::format("{:#.3g}", value); }

class Shades {
 public:
  explicit Shades(const HeatMap& map) : logarithmic_(map.logarithmic) {
    for (const auto& row : map.values) {
      for (const std::optional<double>& value : row) {
        if (!Colours(value)) continue;
        least_ = std::min(least_, *value);
        most_ = std::max(most_, *value);
      }
    }
    // Make the colours cover at least a factor of two, so that tiny differences do not look large.
    if (logarithmic_ && least_ <= most_) most_ = std::max(most_, 2 * least_);
  }

  bool Colours(std::optional<double> value) const { return value && (*value > 0 || !logarithmic_); }

  double Share(double value) const {
    const double length = Scaled(most_) - Scaled(least_);
    return length > 0 ? (Scaled(value) - Scaled(least_)) / length : 0;
  }

  // Adds a legend of the colours at the bottom of the drawing, if the map uses more than one.
  void AddKey(Drawing& drawing, double left) const {
    if (least_ >= most_) return;
    const double middle = drawing.height + 14;
    drawing.shapes += SvgText({left, middle}, ValueText(least_), "faint");
    left += TextWidth(ValueText(least_)) + 6;
    for (int i = 0; i < kKeySteps; ++i) {
      drawing.shapes +=
          fmt::format(R"(<rect x="{:.0f}" y="{:.0f}" width="{}" height="10" fill="{}"/>)",
                      left + i * kKeyWidth / kKeySteps, middle - 5, kKeyWidth / kKeySteps + 1,
                      Colour(i / (kKeySteps - 1.0)));
    }
    const std::string end = ValueText(most_) + (logarithmic_ ? ", on a log scale" : "");
    drawing.shapes += SvgText({left + kKeyWidth + 7, middle}, end, "faint");
    drawing.width = std::max(drawing.width, std::ceil(left + kKeyWidth + TextWidth(end) + 10));
    drawing.height += 24;
  }

 private:
  double Scaled(double value) const { return logarithmic_ ? std::log(value) : value; }

  bool logarithmic_;
  double least_ = HUGE_VAL;
  double most_ = -HUGE_VAL;
};

double Widest(const std::vector<std::string>& texts) {
  double width = 0;
  for (const std::string& text : texts) width = std::max(width, TextWidth(text));
  return width;
}

double WidestValue(const HeatMap& map) {
  double width = 0;
  for (const auto& row : map.values) {
    for (const std::optional<double>& value : row) {
      width = std::max(width, TextWidth(ValueText(value.value_or(0)), kCellFontSize));
    }
  }
  return width;
}

}  // namespace

Drawing DrawHeatMap(const HeatMap& map) {
  const Shades shades(map);
  const int64_t columns = std::ssize(map.columns);
  const double cell = std::min(kWidestCell, kCellsWidth / columns);
  const double gap = cell > 6 ? 1 : 0;
  const double left = std::ceil(std::max(Widest(map.rows), TextWidth(map.across))) + 10;
  const bool written = WidestValue(map) + 4 <= cell;
  Drawing drawing{std::ceil(left + columns * cell), kRowHeight, map.description};

  // Draw the headings, skipping any that would overlap the previous one.
  drawing.shapes += SvgText({left - 8, kRowHeight / 2}, map.across, "faint", Align::kRight);
  double taken = left;
  for (int64_t column = 0; column < columns; ++column) {
    const double middle = left + (column + 0.5) * cell;
    const double half = TextWidth(map.columns[column]) / 2;
    if (middle - half < taken || middle + half > drawing.width) continue;
    drawing.shapes +=
        SvgText({middle, kRowHeight / 2}, map.columns[column], "faint", Align::kCentre);
    taken = middle + half + 6;
  }

  for (size_t row = 0; row < map.rows.size(); ++row, drawing.height += kRowHeight) {
    const double middle = drawing.height + (kRowHeight - 1) / 2;
    drawing.shapes += SvgText({left - 8, middle}, map.rows[row], "row", Align::kRight);
    for (int64_t column = 0; column < columns; ++column) {
      const std::optional<double> value = map.values[row][column];
      const bool coloured = shades.Colours(value);
      const double share = coloured ? shades.Share(*value) : 0;
      const double x = left + column * cell;
      const std::string text = value ? ValueText(*value) : "-";
      if (value) {
        drawing.shapes += fmt::format(
            R"(<rect x="{:.1f}" y="{:.0f}" width="{:.1f}" height="{}" {}><title>{}</title></rect>)",
            x, drawing.height, cell - gap, kRowHeight - 1,
            coloured ? fmt::format("fill=\"{}\"", Colour(share)) : "class=\"blank\"", text);
      }
      if (!written) continue;
      const char* ink = share > 0.62 ? "on-dark" : "on-light";
      drawing.shapes += SvgText({x + cell / 2, middle}, text, coloured ? ink : "faint",
                                Align::kCentre, kCellFontSize);
    }
  }
  shades.AddKey(drawing, left);
  return drawing;
}

}  // namespace kvlab
