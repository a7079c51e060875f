#pragma once

#include <string>
#include <string_view>
#include <vector>

// Users' text in HTML and SVG, and the few shapes that the plots are made of. Lengths are pixels.
namespace kvlab {

// Escapes `text` for an element or a quoted attribute. What XML cannot hold becomes U+FFFD; line
// feeds and tabs stay.
std::string EscapeMarkup(std::string_view text);

constexpr double kFontSize = 12;

// Returns the text's estimated width. SvgText() fits text to it, so a layout holds in any font.
double TextWidth(std::string_view text, double size = kFontSize);

// Splits `text` into lines no wider than `width`, at spaces where there are any.
std::vector<std::string> Wrap(std::string_view text, double width, double size = kFontSize);

struct Point {
  double x = 0;
  double y = 0;  // It grows downwards.
};

enum class Align { kLeft, kCentre, kRight };

// Returns a line of text centred on `at.y`. `style` is a class of plot.css, here and below.
std::string SvgText(Point at, std::string_view text, std::string_view style,
                    Align align = Align::kLeft, double size = kFontSize);
std::string SvgLine(const std::vector<Point>& points, std::string_view style);

struct Drawing {
  double width = 0;
  double height = 0;
  std::string description;  // Plain text, for those who cannot see it.
  std::string shapes;
};

// Returns an <svg> element for a page that includes PlotStyle().
std::string SvgElement(const Drawing& drawing);

// Returns a whole SVG file with the drawings, of which there must be some, one below the other.
std::string SvgFile(const std::vector<Drawing>& drawings);

std::string_view PlotStyle();

}  // namespace kvlab
