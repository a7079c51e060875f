#pragma once

#include <string>
#include <string_view>
#include <vector>

// Escapes text for HTML and SVG, and draws the basic shapes of plots. Lengths are in pixels.
namespace kvlab {

// Escapes `text` for use in an element or a quoted attribute. Characters that XML forbids are
// replaced by U+FFFD. Line feeds and tabs are kept.
std::string EscapeMarkup(std::string_view text);

constexpr double kFontSize = 12;

// Estimates the text's width. SvgText() stretches text to this width, so layouts work in any font.
double TextWidth(std::string_view text, double size = kFontSize);

// Splits `text` into lines no wider than `width`, at spaces where there are any.
std::vector<std::string> Wrap(std::string_view text, double width, double size = kFontSize);

struct Point {
  double x = 0;
  double y = 0;  // As in SVG, y grows downwards.
};

enum class Align { kLeft, kCentre, kRight };

// Returns SVG for text that is vertically centred on `at.y`. `style` names a class in plot.css.
std::string SvgText(Point at, std::string_view text, std::string_view style,
                    Align align = Align::kLeft, double size = kFontSize);
std::string SvgLine(const std::vector<Point>& points, std::string_view style);

struct Drawing {
  double width = 0;
  double height = 0;
  std::string description;  // Plain text for screen readers.
  std::string shapes;
};

// Returns an <svg> element for a page that includes PlotStyle().
std::string SvgElement(const Drawing& drawing);

// Returns a standalone SVG file with the drawings one below another. There must be at least one.
std::string SvgFile(const std::vector<Drawing>& drawings);

std::string_view PlotStyle();

}  // namespace kvlab
